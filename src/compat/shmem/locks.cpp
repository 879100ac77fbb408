// A lock is PE 0's copy of the variable. Its upper half counts the tickets that have been taken,
// and its lower half those that have been served. It goes back to zero when nobody waits.
#include "compat/shmem/access.hpp"
#include "compat/shmem/define.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

constexpr std::uint64_t one_ticket = std::uint64_t{1} << 32U;

std::uint32_t taken(std::uint64_t lock) noexcept { return static_cast<std::uint32_t>(lock >> 32U); }
std::uint32_t served(std::uint64_t lock) noexcept { return static_cast<std::uint32_t>(lock); }

std::uint64_t after_serving(std::uint64_t lock) noexcept {
  const std::uint32_t next = served(lock) + 1;
  return next == taken(lock) ? 0 : lock - served(lock) + next;
}

Target home(const char* routine) noexcept { return {routine, SHMEM_CTX_DEFAULT, 0}; }

}  // namespace

TB_SHMEM_DEFINE(void, shmem_set_lock, (long* lock)) {
  const Target target = home(TB_SHMEM_THIS);
  const std::uint64_t before = change(target, lock, Change::add, one_ticket);
  if (served(before) == taken(before)) return;
  const auto is_my_turn = [&] {
    return served(change<std::uint64_t>(target, lock, Change::none, 0)) == taken(before);
  };
  guard(target.routine, [&] { Job::get().wait(std::cref(is_my_turn)); });
}

TB_SHMEM_DEFINE(int, shmem_test_lock, (long* lock)) {
  return compare_swap<std::uint64_t>(home(TB_SHMEM_THIS), lock, 0, one_ticket) == 0 ? 0 : 1;
}

TB_SHMEM_DEFINE(void, shmem_clear_lock, (long* lock)) {
  const Target target = home(TB_SHMEM_THIS);
  for (std::uint64_t expected = one_ticket;;) {
    const std::uint64_t found = compare_swap(target, lock, expected, after_serving(expected));
    if (found == expected) return;
    if (served(found) == taken(found)) end_job(target.routine, "the lock is not set");
    expected = found;
  }
}

}  // namespace tensorbus::shmem

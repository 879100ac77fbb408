#include "compat/shmem/waits.hpp"

#include <algorithm>
#include <random>
#include <thread>

#include "base/error.hpp"
#include "compat/shmem/define.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

bool satisfies(std::strong_ordering order, int comparison) noexcept {
  switch (comparison) {
    case SHMEM_CMP_EQ: return std::is_eq(order);
    case SHMEM_CMP_NE: return std::is_neq(order);
    case SHMEM_CMP_LT: return std::is_lt(order);
    case SHMEM_CMP_LE: return std::is_lteq(order);
    case SHMEM_CMP_GT: return std::is_gt(order);
    default: return std::is_gteq(order);
  }
}

bool is_included(const Condition& condition, std::size_t index) noexcept {
  return condition.status == nullptr || condition.status[index] == 0;
}

bool holds(const Condition& condition, std::size_t index) noexcept {
  const std::size_t offset = index * condition.bytes_each;
  const auto* variable = static_cast<const std::byte*>(condition.variables) + offset;
  const auto* value =
      static_cast<const std::byte*>(condition.values) + (condition.has_value_for_each ? offset : 0);
  return is_included(condition, index) &&
         satisfies(condition.order(variable, value), condition.comparison);
}

/// False if no variable is included.
bool check(const Condition& condition) {
  const Blocks& blocks = Job::get().blocks();
  if (condition.comparison < SHMEM_CMP_EQ || condition.comparison > SHMEM_CMP_GE) {
    fail<InvalidArgument>("cmp is {}, which is no SHMEM_CMP_ constant", condition.comparison);
  }
  if (condition.count == 0) return false;
  const std::size_t bytes = span_of(condition.count, condition.bytes_each);
  static_cast<void>(blocks.find(condition.variables, bytes, Use::read, "the variable"));
  if (condition.values == nullptr) fail<InvalidArgument>("cmp_values is null");
  for (std::size_t index = 0; index < condition.count; ++index) {
    if (is_included(condition, index)) return true;
  }
  return false;
}

/// A program that spins on tests may share its core with the PE that it waits for.
void note_vain_test() noexcept {
  thread_local unsigned count = 0;
  if (++count % 256 == 0) std::this_thread::yield();
}

/// The look is not made if no variable is included.
template <class Look>
bool settle(const Condition& condition, Patience patience, const Look& look) {
  return guard(condition.routine, [&] {
    if (!check(condition) || look()) return true;
    patience == Patience::wait ? Job::get().wait(std::cref(look)) : note_vain_test();
    return patience == Patience::wait;
  });
}

}  // namespace

bool all_hold(const Condition& condition, Patience patience) {
  std::size_t index = 0;
  return settle(condition, patience, [&] {
    while (index < condition.count && (!is_included(condition, index) || holds(condition, index)))
      ++index;
    return index == condition.count;
  });
}

// It starts anywhere, because a series of calls must come to every variable that qualifies.
std::size_t find_any(const Condition& condition, Patience patience) {
  thread_local std::minstd_rand starts;
  std::size_t found = SIZE_MAX;
  settle(condition, patience, [&] {
    std::size_t index = starts() % condition.count;
    for (std::size_t left = condition.count; left > 0 && found == SIZE_MAX; --left) {
      if (holds(condition, index)) found = index;
      if (++index == condition.count) index = 0;
    }
    return found != SIZE_MAX;
  });
  return found;
}

std::size_t find_some(const Condition& condition, std::size_t* indices, Patience patience) {
  std::size_t found = 0;
  settle(condition, patience, [&] {
    if (indices == nullptr) fail<InvalidArgument>("indices is null");
    for (std::size_t index = 0; index < condition.count; ++index) {
      if (holds(condition, index)) indices[found++] = index;
    }
    return found > 0;
  });
  return found;
}

TB_SHMEM_DEFINE(std::uint64_t, shmem_signal_wait_until,
                (std::uint64_t* sig_addr, int cmp, std::uint64_t cmp_value)) {
  const Condition condition{TB_SHMEM_THIS, sig_addr, 1, nullptr, cmp,
                            &cmp_value,    false,    8, nullptr};
  std::uint64_t seen = 0;
  settle(condition, Patience::wait, [&] {
    seen = __atomic_load_n(sig_addr, __ATOMIC_ACQUIRE);
    return satisfies(seen <=> cmp_value, cmp);
  });
  return seen;
}

}  // namespace tensorbus::shmem

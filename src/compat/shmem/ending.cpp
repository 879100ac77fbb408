#include "compat/shmem/ending.hpp"

#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/text.hpp"
#include "compat/shmem/far.hpp"
#include "os/threads.hpp"

namespace tensorbus::shmem {
namespace {

using namespace std::chrono_literals;

constexpr Duration look_period = 20ms;
/// A routine that is waiting learns of a failure by itself, and its line names the routine.
constexpr Duration time_to_speak = 100ms;
/// For streams and exit handlers, which may be waiting for another thread.
constexpr Duration time_to_exit = 5s;

struct Verdict {
  enum class Kind : std::uint32_t { none, failure, global_exit };

  Kind kind = Kind::none;
  std::int32_t status = 0;
};

struct Membership {
  const Group* world = nullptr;
  Common* own = nullptr;
  Common* common = nullptr;
};

Membership membership;
std::atomic<bool> has_begun{false};
thread_local bool has_begun_here = false;
Verdict adopted;

/// The first verdict of any PE stands. True if that is this one.
bool propose(Verdict own) noexcept {
  adopted = own;
  if (membership.world == nullptr) return true;
  std::uint64_t first = 0;
  const bool is_first = std::atomic_ref(membership.common->verdict)
                            .compare_exchange_strong(first, std::bit_cast<std::uint64_t>(own));
  if (!is_first) adopted = std::bit_cast<Verdict>(first);
  return is_first;
}

/// If the group has already failed, each host comes to a verdict of its own.
void tell_other_hosts() noexcept try {
  const Group& world = *membership.world;
  for (int pe = 0; pe < world.size(); ++pe) {
    if (world.is_local(pe)) continue;
    compare_swap_far<std::uint64_t>(world, pe, &membership.own->verdict, 0,
                                    std::bit_cast<std::uint64_t>(adopted));
  }
} catch (const std::exception&) {
}

void exit_soon() noexcept try {
  os::start_thread("shmem-exit", [] {
    std::this_thread::sleep_for(time_to_exit);
    ::_exit(adopted.status);
  }).detach();
} catch (const std::exception&) {
}

[[noreturn]] void flush_and_exit() noexcept {
  std::fflush(stdout);
  std::fflush(nullptr);
  ::_exit(adopted.status);
}

/// Exit handlers run only from a thread of the program's, since they destroy what it is using.
[[noreturn]] void end(Verdict verdict, std::string_view line, bool is_programs_thread) noexcept {
  if (std::exchange(has_begun_here, true)) flush_and_exit();
  while (has_begun.exchange(true)) ::pause();
  if (propose(verdict)) std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
  exit_soon();
  if (membership.world != nullptr) {
    tell_other_hosts();
    membership.world->abort(adopted.status);
  }
  if (adopted.kind == Verdict::Kind::global_exit && is_programs_thread) std::exit(adopted.status);
  flush_and_exit();
}

[[noreturn]] void fail_job(const char* routine, std::string_view cause, bool is_programs_thread) {
  const std::string place = membership.world ? text(" on PE {}", membership.world->rank()) : "";
  const std::uint64_t finalizing =
      membership.world ? std::atomic_ref(membership.common->finalizing).load() : 0;
  const std::string hint = finalizing > 0 ? text("; PEs in shmem_finalize: {}", finalizing) : "";
  end({Verdict::Kind::failure, EXIT_FAILURE},
      text("tensorbus: {}{}: {}{}\n", routine, place, cause, hint), is_programs_thread);
}

}  // namespace

void end_job(const char* routine, std::string_view cause) noexcept {
  fail_job(routine, cause, true);
}

void exit_everywhere(int status) noexcept { end({Verdict::Kind::global_exit, status}, "", true); }

bool is_ending() noexcept { return has_begun_here; }

void forget_job_in_child() noexcept {
  membership = {};
  has_begun = false;
}

Lookout::Lookout(Group world, Common& own, Common& common)
    : world_(std::move(world)), thread_(os::start_thread("shmem-lookout", [this] { watch(); })) {
  const std::scoped_lock lock(mutex_);
  membership = {&world_, &own, &common};
}

Lookout::~Lookout() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  told_.notify_one();
  thread_.join();
  membership = {};
}

void Lookout::watch() try {
  while (sleep(look_period)) world_.check();
} catch (const std::exception& error) {
  if (sleep(time_to_speak)) fail_job("between calls", error.what(), false);
}

bool Lookout::sleep(Duration time) {
  std::unique_lock lock(mutex_);
  return !told_.wait_for(lock, time, [&] { return stopped_; });
}

}  // namespace tensorbus::shmem

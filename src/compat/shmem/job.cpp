#include "compat/shmem/job.hpp"

#include <pthread.h>

#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "compat/shmem/environment.hpp"
#include "compat/shmem/statics.hpp"

namespace tensorbus::shmem {
namespace {

bool finalizes_at_exit = false;

}  // namespace

void Job::initialize(int thread_level, const std::function<Group()>& join) {
  if (thread_level < SHMEM_THREAD_SINGLE || thread_level > SHMEM_THREAD_MULTIPLE) {
    fail<InvalidArgument>("there is no thread level {}", thread_level);
  }
  if (Job* job = current()) {
    ++job->depth_;
    job->thread_level_ = std::max(job->thread_level_, thread_level);
    return;
  }
  check_environment();
  // Before the join, which starts a thread.
  static_cast<void>(share_variables());
  running = new Job(join(), thread_level);
  handle_exits_and_forks();
}

Job::Job(Group world, int thread_level)
    : world_(std::move(world)),
      thread_level_(thread_level),
      blocks_(world_),
      commons_(allocate_words(sizeof(Common) / 8)),
      common_(common_of(first_on_host(world_))),
      lookout_(world_, common_of(world_.rank()), common_),
      unfinished_(*world_.split(0)),
      teams_(world_),
      active_sets_(*this) {
  for (const auto& [bytes, descriptor] : share_variables()) {
    const Tensor variables = from_blob(bytes.data(), {std::ssize(bytes)}, uint8);
    blocks_.add(world_.register_buffer(variables, {.descriptor = descriptor}), Origin::variables);
  }
  for (const std::span<const std::byte> bytes : find_constants()) {
    blocks_.add(from_blob(bytes.data(), {std::ssize(bytes)}, uint8), Origin::constants);
  }
  if (world_.rank() == 0) print_introduction();
  debug(world_.rank(), text("started, as one of {} in {}", world_.size(), quote(world_.name())));
  world_.barrier();
}

// A PE that exits without finalising just leaves, and a call that needs it then fails.
void Job::handle_exits_and_forks() {
  const auto at_exit = [](int status, void*) {
    if (finalizes_at_exit && status == 0 && current() != nullptr) {
      current()->depth_ = 1;
      guard("exit", finalize);
    }
  };
  [[maybe_unused]] static const bool once =
      ::on_exit(at_exit, nullptr) == 0 &&
      ::pthread_atfork(nullptr, nullptr, [] { running = nullptr; }) == 0;
}

void Job::finalize_at_exit() noexcept { finalizes_at_exit = true; }

void Job::finalize() {
  if (current() == nullptr || is_ending()) return;
  Job& job = get();
  if (--job.depth_ > 0) return job.world_.barrier();
  job.leave_together();
  delete running.exchange(nullptr);
}

// It leaves all but the world first, so that a PE that still needs it gets an error.
void Job::leave_together() {
  const std::atomic_ref finalizing(common_.finalizing);
  const std::size_t neighbours = teams_.find(SHMEM_TEAM_SHARED).members.size();
  ++finalizing;
  teams_.leave_all_but_world();
  active_sets_.leave_all();
  unfinished_.close();
  world_.barrier();
  if (finalizing != neighbours) {
    fail<InvalidArgument>("another PE is in a barrier, and is not finalising");
  }
}

void Job::refuse() {
  fail<Closed>(
      "this process is not a PE: it is before shmem_init, after shmem_finalize, or forked");
}

const Block& Job::allocate_words(int count) {
  const Tensor words = world_.empty({count}, uint64);
  std::memset(words.data<void>(), 0, static_cast<std::size_t>(words.nbytes()));
  world_.barrier();
  return blocks_.add(words, Origin::library);
}

Common& Job::common_of(int pe) const noexcept {
  return *reinterpret_cast<Common*>(commons_.copies.data()[pe]);
}

// With threads, a wait may be ended by this PE itself, long after the others have finalised.
void Job::wait(const std::function<bool()>& ready, std::optional<int> source) {
  const bool needs_others = source || thread_level_ == SHMEM_THREAD_SINGLE;
  (needs_others ? unfinished_ : world_).wait_until(ready, {.source = source});
}

}  // namespace tensorbus::shmem

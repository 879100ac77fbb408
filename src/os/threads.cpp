#include "os/threads.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/immovable.hpp"
#include "base/limits.hpp"
#include "base/settings.hpp"
#include "os/resources.hpp"

namespace tensorbus::os {
namespace {

class BlockedSignals : Immovable {
 public:
  BlockedSignals() noexcept {
    sigset_t all;
    ::sigfillset(&all);
    // A fault must still reach the program's handler, or its crash report is lost.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) ::sigdelset(&all, fault);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) try {
  const BlockedSignals blocked;
  return std::thread([name, body = std::move(body)] {
    ::pthread_setname_np(::pthread_self(), name);
    body();
  });
} catch (const std::system_error& error) {
  fail<OutOfMemory>("cannot start a thread: {}", error.what());
}

int most_threads() {
  const auto most = count_setting("TENSORBUS_THREADS").value_or(std::min(usable_cores(), 16));
  return static_cast<int>(std::min<std::int64_t>(most, 1024));
}

int threads_for(std::int64_t bytes) {
  const std::int64_t worthwhile = bytes / (2 * mebibyte);
  if (worthwhile <= 1) return 1;
  return static_cast<int>(std::min<std::int64_t>(worthwhile, most_threads()));
}

std::optional<std::size_t> Tasks::next() {
  if (std::this_thread::get_id() == owner_) {
    if (const auto now = std::chrono::steady_clock::now(); now - checked_ >= interrupt_period) {
      checked_ = now;
      check_interrupt();
    }
  }
  const std::size_t task = next_.fetch_add(1, std::memory_order_relaxed);
  return task < count_ ? std::optional(task) : std::nullopt;
}

void run_workers(std::size_t task_count, int threads, const std::function<void(Tasks&)>& worker) {
  if (task_count == 0) return;
  Tasks tasks(task_count);
  std::mutex mutex;
  std::exception_ptr failure;
  const auto guarded = [&](const auto& body) noexcept {
    try {
      body();
    } catch (...) {
      tasks.cancel();
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  const auto work = [&] { guarded([&] { worker(tasks); }); };
  std::vector<std::thread> others;
  guarded([&] {
    const std::size_t count = std::min(static_cast<std::size_t>(threads), task_count);
    others.reserve(count);
    while (others.size() + 1 < count) others.push_back(start_thread("tb-worker", work));
  });
  work();
  for (std::thread& other : others) other.join();
  if (failure) std::rethrow_exception(failure);
}

void for_each_task(std::size_t task_count, int threads,
                   const std::function<void(std::size_t)>& task) {
  run_workers(task_count, threads, [&](Tasks& tasks) {
    while (const auto index = tasks.next()) task(*index);
  });
}

}  // namespace tensorbus::os

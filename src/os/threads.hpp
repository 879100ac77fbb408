#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <thread>

namespace tensorbus::os {

/// Starts a thread that takes no signals, so that they reach the program's own threads.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);

/// $TENSORBUS_THREADS, or else the number of cores, up to 16.
[[nodiscard]] int most_threads();
/// How many of those should move this many bytes.
[[nodiscard]] int threads_for(std::int64_t bytes);

/// Hands out the numbers below a count, each once, until it is cancelled.
class Tasks {
 public:
  explicit Tasks(std::size_t count) noexcept : count_(count) {}

  /// On the thread that made it, this also yields to Ctrl-C.
  [[nodiscard]] std::optional<std::size_t> next();
  void cancel() noexcept { next_ = count_; }

 private:
  std::size_t count_;
  std::atomic<std::size_t> next_{0};
  std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point checked_ = std::chrono::steady_clock::now();
};

/// Runs the worker on that many threads, this one among them. The first exception cancels the tasks
/// that are left, and is thrown once all have returned. The threads are made for the call, which
/// costs little beside megabytes of copying and leaves no pool for fork() to break.
void run_workers(std::size_t task_count, int threads, const std::function<void(Tasks&)>& worker);

/// run_workers, for tasks that need nothing of their thread's own.
void for_each_task(std::size_t task_count, int threads,
                   const std::function<void(std::size_t)>& task);

}  // namespace tensorbus::os

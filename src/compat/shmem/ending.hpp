// OpenSHMEM's routines return no errors, so an error ends the job: every PE, with one line in all.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <string_view>
#include <tensorbus/group.hpp>
#include <thread>

#include "base/immovable.hpp"

namespace tensorbus::shmem {

[[noreturn]] void end_job(const char* routine, std::string_view cause) noexcept;
/// Every PE exits with that status, unless another PE has chosen one already.
[[noreturn]] void exit_everywhere(int status) noexcept;
/// True once this thread has begun either, and so is running the program's exit handlers.
[[nodiscard]] bool is_ending() noexcept;

template <class Body>
decltype(auto) guard(const char* routine, Body&& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    end_job(routine, error.what());
  }
}

/// For a pointer that the caller must give.
template <class T>
T& required(const char* routine, T* pointer) {
  if (pointer == nullptr) end_job(routine, "a pointer is null");
  return *pointer;
}

/// The copy of a host's first PE serves all there. It starts as zeros.
struct Common {
  std::uint64_t verdict;
  /// How many of them have begun their last shmem_finalize.
  std::uint64_t finalizing;
};

/// Ends this PE when the job ends, even if the program never calls the library again.
class Lookout : Immovable {
 public:
  /// The two are this PE's own copy, and its host's.
  Lookout(Group world, Common& own, Common& common);
  ~Lookout();

 private:
  void watch();
  /// False if it is told to stop first.
  [[nodiscard]] bool sleep(Duration time);

  Group world_;
  std::mutex mutex_;
  std::condition_variable told_;
  bool stopped_ = false;
  std::thread thread_;
};

/// For a forked child, which is no part of its parent's job.
void forget_job_in_child() noexcept;

}  // namespace tensorbus::shmem

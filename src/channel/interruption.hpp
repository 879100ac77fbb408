#pragma once

#include <atomic>
#include <thread>

#include "base/deadline.hpp"

namespace tensorbus {

/// The interrupt check may run a signal handler, which may close the very end that is waiting. That
/// close must not wait for a turn that its own thread holds.
class Interruption {
 public:
  /// Runs the interrupt check, for the thread that holds the turn.
  void allow() {
    thread_ = std::this_thread::get_id();
    try {
      check_interrupt();
    } catch (...) {
      thread_ = std::thread::id();
      throw;
    }
    thread_ = std::thread::id();
  }

  [[nodiscard]] bool is_on_this_thread() const noexcept {
    return thread_ == std::this_thread::get_id();
  }

 private:
  std::atomic<std::thread::id> thread_;
};

}  // namespace tensorbus

#pragma once

#include <atomic>
#include <cstdint>

#include "os/futex.hpp"

namespace tensorbus::sync {

/// Cuts short the sleep of processes that poll. A ring can be missed, which only costs time, so
/// ringing takes no fence.
class alignas(128) Bell {
 public:
  void ring() noexcept {
    if (armed_.load(std::memory_order_relaxed) != 0 && armed_.exchange(0) != 0) {
      os::futex_wake_all(word());
    }
  }

  /// Look once more between these two.
  void arm() noexcept { armed_.store(1); }
  void sleep(Duration longest) const noexcept { os::futex_wait(word(), 1, longest); }

 private:
  [[nodiscard]] const std::uint32_t& word() const noexcept {
    return reinterpret_cast<const std::uint32_t&>(armed_);
  }

  std::atomic<std::uint32_t> armed_;
};

}  // namespace tensorbus::sync

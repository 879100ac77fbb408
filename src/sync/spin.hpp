#pragma once

#include <algorithm>

#include "base/deadline.hpp"

namespace tensorbus::sync {

/// About what sleeping and being woken would cost, several times over.
inline constexpr std::chrono::microseconds spin_time{50};

inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Polls with no system call, for spin_time at most. False if the condition did not come.
template <class Condition>
bool spin(Duration timeout, Condition condition) {
  if (timeout <= Duration::zero()) return condition();
  const auto burst = [&] {
    for (int look = 0; look < 32; ++look, relax()) {
      if (condition()) return true;
    }
    return false;
  };
  if (burst()) return true;
  const Deadline deadline = Deadline::after(std::min<Duration>(timeout, spin_time));
  while (!burst()) {
    if (deadline.expired()) return false;
  }
  return true;
}

}  // namespace tensorbus::sync

#pragma once

#include <chrono>
#include <compare>
#include <tensorbus/wait.hpp>

namespace tensorbus {

class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  /// Throws for a timeout that is negative or not a number.
  [[nodiscard]] static Deadline after(Duration timeout);
  [[nodiscard]] static Deadline never() noexcept { return Deadline(Clock::time_point::max()); }

  [[nodiscard]] bool expired() const noexcept { return Clock::now() >= when_; }
  /// Zero once expired; `forever` for never().
  [[nodiscard]] Duration remaining() const noexcept;

  friend auto operator<=>(const Deadline&, const Deadline&) = default;

 private:
  explicit Deadline(Clock::time_point when) noexcept : when_(when) {}

  Clock::time_point when_;
};

/// No wait sleeps longer than this without calling check_interrupt().
inline constexpr std::chrono::milliseconds interrupt_period{50};

/// Runs the user's interrupt check, which may throw.
void check_interrupt();

/// How long a waiter that will be woken may sleep: with no interrupt check, up to the deadline.
[[nodiscard]] Duration longest_sleep(Deadline deadline) noexcept;

/// How long a waiter that nobody will wake should sleep. It adds a sixteenth to the wait at most,
/// and in the end takes well under 1% of a core.
[[nodiscard]] Duration polling_pause(Duration waited) noexcept;

/// Paces a loop that polls: it spins briefly, then sleeps for a tenth of the time waited so far.
class Backoff {
 public:
  void pause();

 private:
  Deadline::Clock::time_point start_ = Deadline::Clock::now();
  Deadline::Clock::time_point checked_ = start_;
};

/// False if the deadline passes first.
template <class Condition>
bool poll_until(Deadline deadline, Condition condition) {
  for (Backoff backoff; !condition(); backoff.pause()) {
    if (deadline.expired()) return false;
  }
  return true;
}

}  // namespace tensorbus

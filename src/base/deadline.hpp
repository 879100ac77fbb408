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
  /// Throws as after() does, without reading the clock.
  static void check(Duration timeout) {
    if (!(timeout >= Duration::zero())) static_cast<void>(after(timeout));
  }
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

struct Pace {
  Duration yield_for = std::chrono::microseconds(200);
  /// A sleep is this share of the time waited so far, up to the longest.
  double share = 0.1;
  Duration longest = std::chrono::milliseconds(10);
};

/// Paces a loop that polls: it yields the processor at first, and then sleeps.
class Backoff {
 public:
  Backoff() = default;
  explicit Backoff(Pace pace) noexcept : pace_(pace) {}

  void pause();

 private:
  Pace pace_;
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

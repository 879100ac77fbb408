#include "base/deadline.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

#include "base/error.hpp"

namespace tensorbus {
namespace {

using namespace std::chrono_literals;

std::atomic<void (*)()> interrupt_check{nullptr};

}  // namespace

Deadline Deadline::after(Duration timeout) {
  if (std::isnan(timeout.count()) || timeout < Duration::zero()) {
    fail<InvalidArgument>("a timeout cannot be {} seconds", timeout.count());
  }
  if (timeout > std::chrono::years(100)) return never();
  return Deadline(Clock::now() + std::chrono::ceil<Clock::duration>(timeout));
}

Duration Deadline::remaining() const noexcept {
  if (*this == never()) return forever;
  return std::max(Duration(when_ - Clock::now()), Duration::zero());
}

void set_interrupt_check(void (*check)()) noexcept { interrupt_check = check; }

void check_interrupt() {
  if (const auto check = interrupt_check.load()) check();
}

Duration longest_sleep(Deadline deadline) noexcept {
  const Duration rest = deadline.remaining();
  return interrupt_check.load() != nullptr ? std::min<Duration>(rest, interrupt_period) : rest;
}

Duration polling_pause(Duration waited) noexcept {
  return std::clamp<Duration>(waited / 16, 10us, 8ms);
}

void Backoff::pause() {
  const auto now = Deadline::Clock::now();
  if (now - start_ < pace_.yield_for) {
    std::this_thread::yield();
    return;
  }
  if (now - checked_ >= interrupt_period) {
    checked_ = now;
    check_interrupt();
  }
  std::this_thread::sleep_for(std::min<Duration>((now - start_) * pace_.share, pace_.longest));
}

}  // namespace tensorbus

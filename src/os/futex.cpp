#include "os/futex.hpp"

#include <linux/futex.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

namespace tensorbus::os {
namespace {

timespec to_timespec(Duration duration) noexcept {
  const auto nanoseconds = std::chrono::ceil<std::chrono::nanoseconds>(
      std::min<Duration>(duration, std::chrono::hours(24)));
  return {nanoseconds.count() / std::nano::den, nanoseconds.count() % std::nano::den};
}

}  // namespace

void futex_wait(const std::uint32_t& word, std::uint32_t value, Duration longest) noexcept {
  const timespec timeout = to_timespec(longest);
  ::syscall(SYS_futex, &word, FUTEX_WAIT, value, &timeout, nullptr, 0);
}

void futex_wake_all(const std::uint32_t& word) noexcept {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void sleep_until_readable(int descriptor, Duration longest) noexcept {
  pollfd watched{descriptor, POLLIN, 0};
  const timespec timeout = to_timespec(longest);
  ::ppoll(&watched, 1, &timeout, nullptr);
}

}  // namespace tensorbus::os

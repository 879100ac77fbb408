#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tensorbus::group {

/// Bytes that go from one rank's source to another's destination.
struct Route {
  std::int64_t source = 0;
  std::int64_t destination = 0;
  std::int64_t bytes = 0;

  /// At most `length` of them, from `at` on.
  [[nodiscard]] Route piece(std::int64_t at, std::int64_t length) const noexcept {
    return {source + at, destination + at, std::clamp<std::int64_t>(bytes - at, 0, length)};
  }
};

/// One rank's routes from each rank, and to each.
struct Routes {
  std::vector<Route> in{};
  std::vector<Route> out{};

  [[nodiscard]] Route incoming(int from) const { return in.data()[from]; }
  [[nodiscard]] Route outgoing(int to) const { return out.data()[to]; }
};

}  // namespace tensorbus::group

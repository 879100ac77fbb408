// Where one way of moving data gives way to the next. All ranks must have the same figures, so a
// change to one of them is a new format_version.
#pragma once

#include <cstdint>

#include "group/format.hpp"
#include "memory/vectors.hpp"

namespace tensorbus::group::tuning {

/// Up to this much for each rank is staged, even from symmetric memory, because that takes one step
/// and the direct way takes two.
inline constexpr std::int64_t eager_bytes = 512;
/// Beyond this, the direct way also lets the root do a share of the copying.
inline constexpr std::int64_t eager_broadcast_bytes = 8 * kibibyte;
/// What a rank stages in one step. It fits a core's own cache, with room for where it came from.
inline constexpr std::int64_t staged_bytes = Tray::capacity;
inline constexpr std::int64_t streaming_bytes = 16 * mebibyte;

/// A rank's share of a step, when it stages something else for each of the others.
[[nodiscard]] inline std::int64_t lane_bytes(int ranks) noexcept {
  return staged_bytes / ranks / 64 * 64;
}

/// For one rank that writes that many bytes.
[[nodiscard]] inline Stores stores_for(std::int64_t bytes) noexcept {
  return bytes >= streaming_bytes ? Stores::streaming : Stores::cached;
}

/// For a collective in which each rank gets that many. Fewer ranks than four are given no more of
/// the cache each than four would be.
[[nodiscard]] inline Stores stores_for(std::int64_t bytes, int ranks) noexcept {
  return stores_for(bytes * (ranks < 4 ? 4 : ranks));
}

}  // namespace tensorbus::group::tuning

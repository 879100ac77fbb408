// Where one way of moving data gives way to the next. All ranks must have the same figures, so a
// change to one of them is a new format_version.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "group/format.hpp"
#include "memory/vectors.hpp"

namespace tensorbus::group::tuning {

inline std::int64_t knob(const char* name, std::int64_t value) {
  const char* given = std::getenv(name);
  return given != nullptr ? std::atol(given) : value;
}

/// Up to this much from each rank travels with the step that checks agreement.
inline const std::int64_t eager_bytes = knob("K_EAGER", 256);
inline const std::int64_t eager_broadcast_bytes = knob("K_EAGER_BC", 8192);
inline const std::int64_t eager_reduction_bytes = knob("K_EAGER_REDUCE", 256);
/// What a rank stages in one step. It fits a core's own cache, with room for where it came from.
inline const std::int64_t staged_bytes = knob("K_STAGED", 128 * kibibyte);
inline const std::int64_t staged_shared_bytes = knob("K_STAGED_SHARED", 64 * kibibyte);
/// From here on, the root of a broadcast does a share of the copying.
inline const std::int64_t shared_broadcast_bytes = knob("K_SHARE", 8 * kibibyte);
inline const std::int64_t streaming_bytes = knob("K_STREAM", 16 * mebibyte);
inline const std::int64_t fan_out_bytes = knob("K_FAN", 1 * mebibyte);

/// A rank's share of a step, when it stages something else for each of the others.
[[nodiscard]] inline std::int64_t lane_bytes(int ranks) noexcept {
  return staged_bytes / ranks / 64 * 64;
}

/// For a call in which all the ranks together write that many bytes.
[[nodiscard]] inline Stores stores_for(std::int64_t bytes) noexcept {
  return bytes >= streaming_bytes ? Stores::streaming : Stores::cached;
}

}  // namespace tensorbus::group::tuning

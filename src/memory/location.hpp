#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "device/backend.hpp"
#include "shape/geometry.hpp"

namespace tensorbus {

struct Place {
  Backend* backend = nullptr;
  std::byte* address = nullptr;
  /// Host memory that a device can reach with no staging.
  bool pinned = false;
};

/// A place that may be relative: so many bytes past one of the bases that each run is given.
struct Location {
  /// The base whose address is zero.
  static constexpr std::uint32_t absolute = 0xffffffff;
  /// The copy engine's own: the buffer that a piece is passing through.
  static constexpr std::uint32_t staging = 0xfffffffe;

  Backend* backend = nullptr;
  std::uint32_t base = absolute;
  std::int64_t offset = 0;
  bool pinned = false;

  [[nodiscard]] static Location of(Place place) noexcept {
    return {place.backend, absolute, reinterpret_cast<std::intptr_t>(place.address), place.pinned};
  }
};

/// Elements in memory. The first is at the start.
struct Region {
  Location start;
  Geometry geometry;
};

/// What a run's locations are relative to.
struct Bases {
  std::span<std::byte* const> addresses{};
  std::byte* staging = nullptr;

  [[nodiscard]] std::byte* resolve(const Location& location) const noexcept {
    if (location.base == Location::absolute) return reinterpret_cast<std::byte*>(location.offset);
    return (location.base == Location::staging ? staging : addresses[location.base]) +
           location.offset;
  }
};

}  // namespace tensorbus

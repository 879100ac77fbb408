#pragma once

#include <cstdint>

#include "shape/geometry.hpp"

namespace tensorbus {

/// Where a box of a local tensor lies.
struct Window {
  /// In bytes, from the local tensor's first element.
  std::int64_t offset = 0;
  Geometry geometry;
};

/// Throws if the box leaves the tensor, or its edge falls inside a byte of packed elements.
[[nodiscard]] Window window_of(const Geometry& local, const Shape& start, const Shape& shape);

}  // namespace tensorbus

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "layout/data.hpp"

namespace tensorbus {

/// Indices of a global dimension that lie next to each other in some ranks' local tensors too.
struct Stretch {
  Interval global;
  std::int64_t local_start = 0;
  /// What this dimension's mesh axes add to those ranks' positions.
  Positions holders{};
  /// It stands for this many, end to end. Each is as long as the last and has the same local start,
  /// in ranks that are `step` positions further on.
  std::int64_t repeats = 1;
  std::int64_t step = 0;

  [[nodiscard]] std::int64_t end() const noexcept { return global.start + repeats * global.length; }
};

/// A list of stretches for each dimension. It has a box wherever one of each list cross.
using Grid = std::vector<std::vector<Stretch>>;

/// One dimension of such a box.
struct Side {
  const Stretch* stretch = nullptr;
  std::int64_t repeat = 0;

  [[nodiscard]] std::int64_t length() const noexcept { return stretch->global.length; }
  [[nodiscard]] std::int64_t start() const noexcept {
    return stretch->global.start + repeat * length();
  }

  /// After the last of the list, it goes back to the first and returns false.
  bool advance(const std::vector<Stretch>& list) noexcept {
    if (++repeat < stretch->repeats) return true;
    const bool has_more = stretch != &list.back();
    *this = {has_more ? stretch + 1 : list.data()};
    return has_more;
  }
};

using Sides = std::span<const Side>;

[[nodiscard]] inline Box box_with(Sides sides) {
  Box box{Shape(sides.size()), Shape(sides.size())};
  for (std::size_t index = 0; index < sides.size(); ++index) {
    box.start[index] = sides[index].start();
    box.shape[index] = sides[index].length();
  }
  return box;
}

/// Calls `visit(sides)` for each box, in row-major order.
template <class Visit>
void for_each_box(const Grid& grid, Visit visit) {
  std::vector<Side> sides(grid.size());
  for (std::size_t index = 0; index < grid.size(); ++index) {
    if (grid[index].empty()) return;
    sides[index] = {grid[index].data()};
  }
  for (bool more = true; more;) {
    visit(Sides(sides));
    more = false;
    for (std::size_t index = grid.size(); !more && index-- > 0;) {
      more = sides[index].advance(grid[index]);
    }
  }
}

}  // namespace tensorbus

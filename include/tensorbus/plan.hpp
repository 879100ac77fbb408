#pragma once

#include <functional>
#include <optional>
#include <tensorbus/api.hpp>
#include <tensorbus/layout.hpp>
#include <vector>

namespace tensorbus {

/// A box of the global tensor, on its way to one rank.
struct Piece {
  /// One rank to copy from, or the terms of the plan's reduction, in order.
  std::vector<int> sources;
  Shape shape;
  /// Where it starts in the global tensor, in each source's local one, and in the destination's.
  Shape global_start;
  Shape source_start;
  Shape destination_start;
};

/// How one rank gets its local tensor. It writes each element once.
struct Plan {
  /// Nothing if the rank is outside the destination's mesh.
  std::optional<Shape> local_shape{};
  std::vector<Piece> pieces{};
  /// What makes one value of each piece's sources. Without it, a piece has one source.
  std::optional<ReduceOp> reduction{};
  /// In place of pieces, every element gets this value, which leaves the destination's Partial
  /// unchanged: -0.0 (0 for integers) or 1.
  std::optional<double> fill{};
};

struct PlanOptions {
  /// How far away a source rank is, in any unit, or nothing if it cannot be read. By default the
  /// destination's own rank is the nearest, and the others are equally far.
  std::function<std::optional<int>(int source)> distance{};
};

/// Reads each element from its nearest replica, and takes turns among those that are equally near.
/// Throws InvalidArgument for a gap, a conflict, or a layout that does not fit the shape.
[[nodiscard]] TB_API Plan plan(const Shape& global_shape, const Layout& source,
                               const Layout& destination, int rank,
                               const PlanOptions& options = {});

}  // namespace tensorbus

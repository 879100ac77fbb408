#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <tensorbus/plan.hpp>
#include <vector>

#include "layout/grid.hpp"

namespace tensorbus {

/// A Plan as the library keeps it. A model can have millions of pieces, so of each it holds only
/// the sources, and a grid says where they all lie.
struct CompactPlan {
  /// Pieces that lie in one box of the destination.
  struct Patch {
    Grid grid;
    /// From a global index to the destination's.
    Shape shift;
  };

  std::optional<Shape> local_shape{};
  std::optional<ReduceOp> reduction{};
  std::optional<double> fill{};
  std::vector<Patch> patches{};
  /// `terms` for each piece, in order.
  std::vector<int> sources{};
  std::size_t terms = 1;

  [[nodiscard]] std::size_t piece_count() const noexcept { return sources.size() / terms; }
  /// A piece is valid only during its visit.
  void for_each_piece(const std::function<void(const Piece&)>& visit) const;
};

/// As plan().
[[nodiscard]] CompactPlan compact_plan(const Shape& global_shape, const Layout& source,
                                       const Layout& destination, int rank,
                                       const PlanOptions& options);

}  // namespace tensorbus

#include <tensorbus/plan.hpp>

#include "layout/compact_plan.hpp"

namespace tensorbus {

Plan plan(const Shape& global_shape, const Layout& source, const Layout& destination, int rank,
          const PlanOptions& options) {
  const CompactPlan compact = compact_plan(global_shape, source, destination, rank, options);
  Plan result{compact.local_shape, {}, compact.reduction, compact.fill};
  result.pieces.reserve(compact.piece_count());
  compact.for_each_piece([&](const Piece& piece) { result.pieces.push_back(piece); });
  return result;
}

}  // namespace tensorbus

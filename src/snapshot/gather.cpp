#include "snapshot/gather.hpp"

#include "base/error.hpp"
#include "memory/identity_element.hpp"
#include "tensor/pieces.hpp"

namespace tensorbus {

const CompactPlan& Gatherer::plan(const IndexedTensor& tensor, const Layout& layout, int rank,
                                  const Backend* device) {
  Distances distances;
  for (const TensorRecord* record : tensor.records) {
    distances.emplace_hint(distances.end(), record->rank(),
                           locate_(*record).start.backend == device ? 0 : 1);
  }
  auto planner = planners_.find(distances);
  if (planner == planners_.end()) {
    const auto distance = [distances](int source) -> std::optional<int> {
      const auto found = distances.find(source);
      return found == distances.end() ? std::nullopt : std::optional(found->second);
    };
    planner = planners_.emplace(distances, PlanOptions{distance}).first;
  }
  const Layout source = tensor.layout.value_or(Layout::whole());
  try {
    return planner->second.plan(tensor.shape, source, layout, rank);
  } catch (const InvalidArgument& error) {
    if (tensor.records.size() > 1 || source.mesh().ranks().size() == 1) throw;
    fail<InvalidArgument>(
        "{}; the version has only rank {}'s shard, so see that each rank publishes with part= and "
        "parts=",
        error.what(), tensor.records.front()->rank());
  }
}

void Gatherer::add(const IndexedTensor& tensor, const CompactPlan& plan, const Region& destination,
                   CopyProgram& program) {
  if (plan.fill) program.fill(destination, element_of(*plan.fill, destination.geometry.dtype));
  plan.for_each_piece(
      [&](const Piece& piece) { add(tensor, piece, plan.reduction, destination, program); });
}

void Gatherer::add(const IndexedTensor& tensor, const Piece& piece,
                   std::optional<ReduceOp> reduction, const Region& destination,
                   CopyProgram& program) {
  std::vector<Region> terms;
  terms.reserve(piece.sources.size());
  for (const int rank : piece.sources) {
    const TensorRecord& record = tensor.record_of(rank);
    read_.insert(&record);
    terms.push_back(box_of(locate_(record), piece.source_start, piece.shape));
  }
  const Region box = box_of(destination, piece.destination_start, piece.shape);
  if (!reduction) return program.copy(box, terms.front());
  program.reduce(box, terms, *reduction);
}

}  // namespace tensorbus

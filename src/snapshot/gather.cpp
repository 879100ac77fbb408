#include "snapshot/gather.hpp"

#include "base/error.hpp"
#include "tensor/pieces.hpp"

namespace tensorbus {

const Plan& Gatherer::plan(const IndexedTensor& tensor, const Layout& layout, int rank,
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

void Gatherer::add(const IndexedTensor& tensor, const Plan& plan, const Region& destination,
                   CopyProgram& program) {
  add_plan(program, plan, destination, [&](int rank) {
    const TensorRecord& record = tensor.record_of(rank);
    read_.insert(&record);
    return locate_(record);
  });
}

}  // namespace tensorbus

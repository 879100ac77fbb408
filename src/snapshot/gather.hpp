#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "layout/planner.hpp"
#include "memory/copy_program.hpp"
#include "snapshot/index.hpp"

namespace tensorbus {

/// Where a record's elements are.
using Locate = std::function<Region(const TensorRecord&)>;

/// Turns a version's shards into the pieces that fill other layouts' local tensors.
class Gatherer {
 public:
  explicit Gatherer(Locate locate) : locate_(std::move(locate)) {}

  /// Prefers the replicas on that device. The result is valid for as long as the gatherer.
  [[nodiscard]] const CompactPlan& plan(const IndexedTensor& tensor, const Layout& layout, int rank,
                                        const Backend* device);
  /// Adds all that fills a local tensor.
  void add(const IndexedTensor& tensor, const CompactPlan& plan, const Region& destination,
           CopyProgram& program);
  void add(const IndexedTensor& tensor, const Piece& piece, std::optional<ReduceOp> reduction,
           const Region& destination, CopyProgram& program);

  /// Those that the added pieces read.
  [[nodiscard]] std::vector<const TensorRecord*> records() const {
    return {read_.begin(), read_.end()};
  }

 private:
  /// Of each rank that has given its shard.
  using Distances = std::map<int, int>;

  Locate locate_;
  std::map<Distances, Planner> planners_;
  std::set<const TensorRecord*> read_;
};

}  // namespace tensorbus

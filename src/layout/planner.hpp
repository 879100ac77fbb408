#pragma once

#include <cstddef>
#include <memory>
#include <unordered_map>
#include <utility>

#include "layout/compact_plan.hpp"

namespace tensorbus {

/// Plans a model's tensors, once for all that have the same shape, layouts and rank.
class Planner {
 public:
  explicit Planner(PlanOptions options = {}) : options_(std::move(options)) {}

  /// Valid for as long as the planner.
  [[nodiscard]] const CompactPlan& plan(const Shape& global_shape, const Layout& source,
                                        const Layout& destination, int rank);

 private:
  struct Question {
    Shape global_shape;
    Layout source;
    Layout destination;
    int rank;

    friend bool operator==(const Question&, const Question&) = default;
  };
  struct Hash {
    /// Not noexcept, so that libstdc++ keeps each hash and need not work it out again.
    std::size_t operator()(const Question& question) const;
  };

  PlanOptions options_;
  std::unordered_map<Question, CompactPlan, Hash> plans_;
};

}  // namespace tensorbus

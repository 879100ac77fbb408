#pragma once

#include <cstddef>
#include <memory>
#include <tensorbus/plan.hpp>
#include <unordered_map>
#include <utility>

namespace tensorbus {

/// Plans a model's tensors, once for all that have the same shape, layouts and rank.
class Planner {
 public:
  explicit Planner(PlanOptions options = {}) : options_(std::move(options)) {}

  /// Valid for as long as the planner.
  [[nodiscard]] const Plan& plan(const Shape& global_shape, const Layout& source,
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
    std::size_t operator()(const Question& question) const noexcept;
  };

  PlanOptions options_;
  std::unordered_map<Question, Plan, Hash> plans_;
};

}  // namespace tensorbus

#include "layout/planner.hpp"

#include "layout/data.hpp"

namespace tensorbus {

std::size_t Planner::Hash::operator()(const Question& question) const {
  std::uint64_t hash = mix(mix(0, question.source.hash()), question.destination.hash());
  for (const std::int64_t length : question.global_shape) {
    hash = mix(hash, static_cast<std::uint64_t>(length));
  }
  return mix(hash, static_cast<std::uint64_t>(question.rank));
}

const CompactPlan& Planner::plan(const Shape& global_shape, const Layout& source,
                                 const Layout& destination, int rank) {
  Question question{global_shape, source, destination, rank};
  if (const auto known = plans_.find(question); known != plans_.end()) return known->second;
  CompactPlan answer = compact_plan(global_shape, source, destination, rank, options_);
  return plans_.emplace(std::move(question), std::move(answer)).first->second;
}

}  // namespace tensorbus

#include "layout/compact_plan.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "layout/dimension.hpp"

namespace tensorbus {
namespace {

/// What leaves a reduction unchanged, unless any number of copies of the value itself do.
std::optional<double> identity_of(ReduceOp op) noexcept {
  switch (op) {
    // Adding +0.0 would turn -0.0 into +0.0.
    case ReduceOp::sum: return -0.0;
    case ReduceOp::prod: return 1.0;
    case ReduceOp::logical_xor:
    case ReduceOp::bitwise_xor: return 0.0;
    default: return std::nullopt;
  }
}

/// The rank's number among those that differ from it only along the axes of one kind.
template <class Kind>
std::int64_t number_along(const LayoutData& layout, const Shape& coordinates) {
  std::int64_t number = 0;
  for (std::size_t axis = 0; axis < layout.placements.size(); ++axis) {
    if (!std::holds_alternative<Kind>(layout.placements[axis])) continue;
    number = number * layout.mesh.shape()[axis] + coordinates[axis];
  }
  return number;
}

/// Numbers the ranks so that those that want the same elements are consecutive.
std::int64_t turn_of(const LayoutData& layout, const Shape& coordinates) {
  if (layout.box_list) return coordinates.front();
  const std::int64_t shard = number_along<Shard>(layout, coordinates);
  const std::int64_t term = number_along<Partial>(layout, coordinates);
  return (shard * std::ssize(layout.terms) + term) * std::ssize(layout.replicas) +
         number_along<Replicate>(layout, coordinates);
}

/// From a global index in the box to the holder's own.
Shape shift_of(const Holding& holding) {
  Shape shift = holding.local_start;
  for (std::size_t index = 0; index < shift.size(); ++index) {
    shift[index] -= holding.box.start[index];
  }
  return shift;
}

/// Finds the pieces of one destination rank's boxes.
class PieceFinder {
 public:
  PieceFinder(const Shape& global_shape, const LayoutData& source, int rank,
              const PlanOptions& options, CompactPlan& plan)
      : global_shape_(&global_shape),
        source_(&source),
        rank_(rank),
        options_(&options),
        plan_(&plan) {}

  /// `terms` says which of the source's Partial terms each piece reads.
  void find(const std::vector<Holding>& wanted, Positions terms, std::int64_t turn) {
    plan_->terms = terms.size();
    terms_ = std::move(terms);
    turn_ = static_cast<std::size_t>(turn);
    for (const Holding& holding : wanted) {
      source_->check_blocks(*global_shape_, holding.box, rank_);
      if (source_->box_list) {
        find_listed(*source_->box_list, holding);
      } else {
        find_placed(holding);
      }
    }
  }

 private:
  void find_listed(const BoxList& list, const Holding& wanted) {
    std::int64_t missing = volume(wanted.box.shape);
    for (const BoxList::Entry& entry : list.near(wanted.box)) {
      const std::optional<Box> common = intersect(entry.box, wanted.box);
      if (!common) continue;
      missing -= volume(common->shape);
      plan_->patches.push_back({add_listed(*common, entry, list.joined()), shift_of(wanted)});
    }
    if (missing == 0) return;
    fail<InvalidArgument>(
        "the source has a gap: no rank holds {} elements of {}, which rank {} needs", missing,
        show_box(wanted.box), rank_);
  }

  /// Gives the grid of that one piece.
  Grid add_listed(const Box& box, const BoxList::Entry& entry, std::size_t joined) {
    const std::optional<std::size_t> chosen = choose(entry.ranks);
    if (!chosen) fail_missing(box, entry.ranks);
    plan_->sources.push_back(entry.ranks[*chosen]);
    ++turn_;
    Grid grid(box.start.size());
    for (std::size_t index = 0; index < grid.size(); ++index) {
      const std::int64_t start = box.start[index];
      grid[index].push_back({{start, box.shape[index]}, start - entry.box.start[index]});
    }
    grid[joined].front().local_start += entry.offsets[*chosen];
    return grid;
  }

  void find_placed(const Holding& wanted) {
    Grid grid(global_shape_->size());
    for (std::size_t index = 0; index < grid.size(); ++index) {
      grid[index] = Dimension(*source_, *global_shape_, index)
                        .find({wanted.box.start[index], wanted.box.shape[index]});
    }
    for_each_box(grid, [&](Sides sides) { add_placed(sides); });
    plan_->patches.push_back({std::move(grid), shift_of(wanted)});
  }

  void add_placed(Sides sides) {
    const std::int64_t first = find_holders(sides);
    const int* const ranks = source_->mesh.ranks().data();
    candidates_.resize(holders_.size());
    for (const std::int64_t term : terms_) {
      std::ranges::transform(holders_, candidates_.begin(),
                             [&](std::int64_t holder) { return ranks[first + holder + term]; });
      const std::optional<std::size_t> chosen = choose(candidates_);
      if (!chosen) fail_missing(box_with(sides), candidates_);
      plan_->sources.push_back(candidates_[*chosen]);
    }
    ++turn_;
  }

  /// Gives the position that `holders_` then counts from.
  std::int64_t find_holders(Sides sides) {
    holders_.resize(source_->replicas.size());
    std::int64_t first = 0;
    for (const auto& [stretch, repeat] : sides) {
      const Positions& offsets = stretch->holders;
      first += offsets.front() + repeat * stretch->step;
      const std::size_t count = holders_.size();
      for (std::size_t other = 1; other < offsets.size(); ++other) {
        for (std::size_t index = 0; index < count; ++index) {
          holders_.push_back(holders_[index] + offsets[other] - offsets.front());
        }
      }
    }
    return first;
  }

  /// The index of the replica to read, if any can be.
  std::optional<std::size_t> choose(const std::vector<int>& ranks) {
    if (ranks.size() > 1) return choose_nearest(ranks);
    return distance_to(ranks.front()) ? std::optional<std::size_t>(0) : std::nullopt;
  }

  std::optional<std::size_t> choose_nearest(const std::vector<int>& ranks) {
    nearest_.clear();
    int least = 0;
    for (std::size_t index = 0; index < ranks.size(); ++index) {
      const std::optional<int> distance = distance_to(ranks[index]);
      if (!distance || (!nearest_.empty() && *distance > least)) continue;
      if (*distance < least) nearest_.clear();
      least = *distance;
      nearest_.push_back(index);
    }
    if (nearest_.empty()) return std::nullopt;
    return nearest_[turn_ % nearest_.size()];
  }

  [[noreturn]] void fail_missing(const Box& box, const std::vector<int>& holders) const {
    fail<InvalidArgument>("the source has a gap: rank {} needs {}, but rank {}{} is missing", rank_,
                          show_box(box), holders.front(),
                          holders.size() > 1 ? ", like every other that holds it," : "");
  }

  [[nodiscard]] std::optional<int> distance_to(int source) const {
    if (options_->distance) return options_->distance(source);
    return source == rank_ ? 0 : 1;
  }

  const Shape* global_shape_;
  const LayoutData* source_;
  int rank_;
  const PlanOptions* options_;
  CompactPlan* plan_;
  Positions terms_;
  /// It moves on with each piece.
  std::size_t turn_ = 0;
  /// It always starts with the source's replicas.
  Positions holders_ = source_->replicas;
  // Kept between pieces only for their memory.
  std::vector<int> candidates_;
  std::vector<std::size_t> nearest_;
};

}  // namespace

void CompactPlan::for_each_piece(const std::function<void(const Piece&)>& visit) const {
  if (patches.empty()) return;
  const Shape blank(patches.front().shift.size());
  Piece piece{std::vector<int>(terms), blank, blank, blank, blank};
  auto next = sources.begin();
  for (const Patch& patch : patches) {
    for_each_box(patch.grid, [&](Sides sides) {
      for (int& source : piece.sources) source = *next++;
      for (std::size_t index = 0; index < sides.size(); ++index) {
        const std::int64_t start = sides[index].start();
        piece.shape[index] = sides[index].length();
        piece.global_start[index] = start;
        piece.source_start[index] = sides[index].stretch->local_start;
        piece.destination_start[index] = start + patch.shift[index];
      }
      visit(piece);
    });
  }
}

CompactPlan compact_plan(const Shape& global_shape, const Layout& source, const Layout& destination,
                         int rank, const PlanOptions& options) {
  const LayoutData& from = LayoutData::of(source);
  const LayoutData& to = LayoutData::of(destination);
  from.check_fit(global_shape);
  if (from.box_list) from.box_list->check_no_conflict();
  CompactPlan result{.local_shape = destination.local_shape(global_shape, rank)};
  const std::optional<Shape> coordinates = to.mesh.coordinates(rank);
  if (!coordinates) return result;

  const auto term = static_cast<std::size_t>(number_along<Partial>(to, *coordinates));
  const bool keeps_terms = from.reduction == to.reduction && from.terms.size() == to.terms.size();
  if (!keeps_terms && to.reduction && term > 0) result.fill = identity_of(*to.reduction);
  if (result.fill) return result;
  if (!keeps_terms) result.reduction = from.reduction;
  PieceFinder(global_shape, from, rank, options, result)
      .find(to.holdings(global_shape, rank), keeps_terms ? Positions{from.terms[term]} : from.terms,
            turn_of(to, *coordinates));
  return result;
}

}  // namespace tensorbus

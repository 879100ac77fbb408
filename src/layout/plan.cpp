#include <algorithm>
#include <tensorbus/plan.hpp>
#include <utility>

#include "base/error.hpp"
#include "layout/data.hpp"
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

/// Finds the pieces of one destination rank's boxes.
class PieceFinder {
 public:
  PieceFinder(const Shape& global_shape, const LayoutData& source, int rank,
              const PlanOptions& options)
      : global_shape_(&global_shape), source_(&source), rank_(rank), options_(&options) {}

  /// `terms` says which of the source's Partial terms each piece reads.
  std::vector<Piece> find(const std::vector<Holding>& wanted, Positions terms, std::int64_t turn) {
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
    return std::move(pieces_);
  }

 private:
  void find_listed(const BoxList& list, const Holding& wanted) {
    std::int64_t missing = volume(wanted.box.shape);
    for (const BoxList::Entry& entry : list.near(wanted.box)) {
      std::optional<Box> common = intersect(entry.box, wanted.box);
      if (!common) continue;
      missing -= volume(common->shape);
      Piece& piece = add_piece(std::move(*common), wanted);
      const std::size_t chosen = choose(entry.ranks, piece);
      piece.sources = {entry.ranks[chosen]};
      for (std::size_t index = 0; index < piece.shape.size(); ++index) {
        piece.source_start[index] = piece.global_start[index] - entry.box.start[index];
      }
      piece.source_start[list.joined()] += entry.offsets[chosen];
    }
    if (missing == 0) return;
    fail<InvalidArgument>(
        "the source has a gap: no rank holds {} elements of {}, which rank {} needs", missing,
        show_box(wanted.box), rank_);
  }

  void find_placed(const Holding& wanted) {
    const std::size_t count = global_shape_->size();
    std::vector<std::vector<Stretch>> lists(count);
    for (std::size_t index = 0; index < count; ++index) {
      lists[index] = Dimension(*source_, *global_shape_, index)
                         .find({wanted.box.start[index], wanted.box.shape[index]});
    }
    std::vector<const Stretch*> chosen(count);
    for_each_choice(lists, [&](std::span<const std::size_t> choice) {
      for (std::size_t index = 0; index < count; ++index)
        chosen[index] = &lists[index][choice[index]];
      add_crossing(chosen, wanted);
    });
  }

  /// The piece where one stretch of each dimension cross.
  void add_crossing(const std::vector<const Stretch*>& stretches, const Holding& wanted) {
    Box box = wanted.box;
    holders_ = source_->replicas;
    for (std::size_t index = 0; index < stretches.size(); ++index) {
      box.start[index] = stretches[index]->global.start;
      box.shape[index] = stretches[index]->global.length;
      narrow_holders(stretches[index]->holders);
    }
    Piece& piece = add_piece(std::move(box), wanted);
    for (std::size_t index = 0; index < stretches.size(); ++index) {
      piece.source_start[index] = stretches[index]->local_start;
    }
    for (const std::int64_t term : terms_) {
      candidates_.clear();
      for (const std::int64_t holder : holders_) {
        candidates_.push_back(source_->mesh.ranks()[static_cast<std::size_t>(holder + term)]);
      }
      piece.sources.push_back(candidates_[choose(candidates_, piece)]);
    }
  }

  void narrow_holders(const Positions& offsets) {
    const std::size_t count = holders_.size();
    for (std::size_t other = 1; other < offsets.size(); ++other) {
      for (std::size_t index = 0; index < count; ++index) {
        holders_.push_back(holders_[index] + offsets[other]);
      }
    }
    for (std::size_t index = 0; index < count; ++index) holders_[index] += offsets.front();
  }

  Piece& add_piece(Box box, const Holding& wanted) {
    Shape destination_start = wanted.local_start;
    for (std::size_t index = 0; index < box.start.size(); ++index) {
      destination_start[index] += box.start[index] - wanted.box.start[index];
    }
    Shape source_start(box.start.size());
    return pieces_.emplace_back(Piece{{},
                                      std::move(box.shape),
                                      std::move(box.start),
                                      std::move(source_start),
                                      std::move(destination_start)});
  }

  /// The index of the replica to read.
  std::size_t choose(const std::vector<int>& ranks, const Piece& piece) {
    nearest_.clear();
    int least = 0;
    for (std::size_t index = 0; index < ranks.size(); ++index) {
      const std::optional<int> distance = distance_to(ranks[index]);
      if (!distance || (!nearest_.empty() && *distance > least)) continue;
      if (*distance < least) nearest_.clear();
      least = *distance;
      nearest_.push_back(index);
    }
    if (nearest_.empty()) {
      fail<InvalidArgument>("the source has a gap: rank {} needs {}, but rank {}{} is missing",
                            rank_, show_box({piece.global_start, piece.shape}), ranks.front(),
                            ranks.size() > 1 ? ", like every other that holds it," : "");
    }
    return nearest_[(turn_ + pieces_.size() - 1) % nearest_.size()];
  }

  [[nodiscard]] std::optional<int> distance_to(int source) const {
    if (options_->distance) return options_->distance(source);
    return source == rank_ ? 0 : 1;
  }

  const Shape* global_shape_;
  const LayoutData* source_;
  int rank_;
  const PlanOptions* options_;
  Positions terms_;
  std::size_t turn_ = 0;
  std::vector<Piece> pieces_;
  // Kept between pieces only for their memory.
  Positions holders_;
  std::vector<int> candidates_;
  std::vector<std::size_t> nearest_;
};

}  // namespace

Plan plan(const Shape& global_shape, const Layout& source, const Layout& destination, int rank,
          const PlanOptions& options) {
  const LayoutData& from = LayoutData::of(source);
  const LayoutData& to = LayoutData::of(destination);
  from.check_fit(global_shape);
  if (from.box_list) from.box_list->check_no_conflict();
  Plan result{.local_shape = destination.local_shape(global_shape, rank)};
  const std::optional<Shape> coordinates = to.mesh.coordinates(rank);
  if (!coordinates) return result;

  const auto term = static_cast<std::size_t>(number_along<Partial>(to, *coordinates));
  const bool keeps_terms = from.reduction == to.reduction && from.terms.size() == to.terms.size();
  if (!keeps_terms && to.reduction && term > 0) result.fill = identity_of(*to.reduction);
  if (result.fill) return result;
  if (!keeps_terms) result.reduction = from.reduction;
  result.pieces =
      PieceFinder(global_shape, from, rank, options)
          .find(to.holdings(global_shape, rank),
                keeps_terms ? Positions{from.terms[term]} : from.terms, turn_of(to, *coordinates));
  return result;
}

}  // namespace tensorbus

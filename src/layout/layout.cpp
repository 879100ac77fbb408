#include <algorithm>
#include <utility>

#include "base/codec.hpp"
#include "layout/data.hpp"
#include "layout/dimension.hpp"
#include "shape/geometry.hpp"

namespace tensorbus {
namespace {

void add_reduction(LayoutData& layout, ReduceOp op) {
  if (op > ReduceOp::bitwise_xor) {
    fail<InvalidArgument>("{} is not a reduction", static_cast<int>(op));
  }
  if (layout.reduction.value_or(op) != op) {
    fail<InvalidArgument>("a layout's Partial placements must have one reduction, not {} and {}",
                          to_string(*layout.reduction), to_string(op));
  }
  layout.reduction = op;
}

void read_placements(LayoutData& layout) {
  const Shape& shape = layout.mesh.shape();
  if (layout.placements.size() != shape.size()) {
    fail<InvalidArgument>("a mesh of shape {} needs {} placements, one for each axis, not {}",
                          show_list(shape), shape.size(), layout.placements.size());
  }
  std::int64_t stride = std::ssize(layout.mesh.ranks());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    stride /= shape[axis];
    if (const auto* shard = std::get_if<Shard>(&layout.placements[axis])) {
      layout.sharded_axes.emplace_back(*shard, shape, axis);
    } else if (const auto* partial = std::get_if<Partial>(&layout.placements[axis])) {
      add_reduction(layout, partial->op);
      layout.terms = spread(layout.terms, shape[axis], stride);
    } else {
      layout.replicas = spread(layout.replicas, shape[axis], stride);
    }
  }
  std::ranges::stable_sort(layout.sharded_axes, {},
                           [](const ShardedAxis& axis) { return axis.shard.order; });
}

std::shared_ptr<const LayoutData> finish(LayoutData layout) {
  if (!layout.box_list) read_placements(layout);
  layout.hash = mix(layout.mesh.hash(), fingerprint(encode_without_mesh(layout)));
  return std::make_shared<const LayoutData>(std::move(layout));
}

std::vector<Holding> listed_holdings(const BoxList& list, int rank) {
  std::vector<Holding> held;
  std::int64_t offset = 0;
  for (const Box& box : list.by_rank().at(rank)) {
    Shape local_start(box.shape.size());
    local_start[list.joined()] = offset;
    offset += box.shape[list.joined()];
    if (volume(box.shape) > 0) held.push_back({box, std::move(local_start)});
  }
  return held;
}

std::vector<Holding> placed_holdings(const LayoutData& layout, const Shape& global_shape,
                                     const Shape& coordinates) {
  Grid grid(global_shape.size());
  for (std::size_t index = 0; index < grid.size(); ++index) {
    std::int64_t offset = 0;
    for (const Interval& interval : Dimension(layout, global_shape, index).intervals(coordinates)) {
      grid[index].push_back({interval, offset});
      offset += interval.length;
    }
  }
  std::vector<Holding> held;
  for_each_box(grid, [&](Sides sides) {
    Holding& holding = held.emplace_back(Holding{box_with(sides), Shape(sides.size())});
    for (std::size_t index = 0; index < sides.size(); ++index) {
      holding.local_start[index] = sides[index].stretch->local_start;
    }
  });
  return held;
}

/// A rank's boxes are too many to visit, and those in line with the first have all their edges.
void check_own_blocks(const LayoutData& layout, const Shape& global_shape, const Shape& coordinates,
                      int rank) {
  const auto intervals = [&](std::size_t index) {
    return Dimension(layout, global_shape, index).intervals(coordinates);
  };
  Box first;
  for (std::size_t index = 0; index < global_shape.size(); ++index) {
    const std::vector<Interval> held = intervals(index);
    if (held.empty()) return;
    first.start.push_back(held.front().start);
    first.shape.push_back(held.front().length);
  }
  for (std::size_t index = global_shape.size(); index-- > 0;) {
    Box box = first;
    for (const Interval& interval : intervals(index)) {
      box.start[index] = interval.start;
      box.shape[index] = interval.length;
      layout.check_blocks(global_shape, box, rank);
    }
  }
}

}  // namespace

void LayoutData::check_fit(const Shape& global_shape) const {
  static_cast<void>(Geometry::contiguous(global_shape, uint8));
  if (box_list) box_list->check_fit(global_shape);
  const auto count = static_cast<int>(global_shape.size());
  for (const ShardedAxis& axis : sharded_axes) {
    if (axis.shard.dimension < -count || axis.shard.dimension >= count) {
      fail<InvalidArgument>("the layout splits dimension {}, which the shape {} does not have",
                            axis.shard.dimension, show_list(global_shape));
    }
  }
}

void LayoutData::check_blocks(const Shape& global_shape, const Box& box, int rank) const {
  for (const ShardedAxis& axis : sharded_axes) {
    const std::int64_t block = axis.shard.block;
    for (std::size_t index = 0; block > 1 && index < global_shape.size(); ++index) {
      if (!axis.splits(index, global_shape.size())) continue;
      const std::int64_t end = box.start[index] + box.shape[index];
      if (box.start[index] % block == 0 && (end % block == 0 || end == global_shape[index])) {
        continue;
      }
      fail<InvalidArgument>(
          "rank {} would hold {}, which splits a block of {} along dimension {}; split at "
          "multiples of {}",
          rank, show_box(box), block, index, block);
    }
  }
}

std::vector<Holding> LayoutData::holdings(const Shape& global_shape, int rank) const {
  const std::optional<Shape> coordinates = mesh.coordinates(rank);
  if (!coordinates) return {};
  if (box_list) return listed_holdings(*box_list, rank);
  std::vector<Holding> held = placed_holdings(*this, global_shape, *coordinates);
  for (const Holding& holding : held) check_blocks(global_shape, holding.box, rank);
  return held;
}

Layout::Layout(Mesh mesh, std::vector<Placement> placements)
    : data_(finish({std::move(mesh), std::move(placements)})) {}

Layout Layout::from_boxes(BoxesByRank boxes, int dimension) {
  BoxList list(std::move(boxes), dimension);
  std::vector<int> ranks;
  for (const auto& [rank, own] : list.by_rank()) ranks.push_back(rank);
  return Layout(finish({.mesh = Mesh(ranks), .box_list = std::move(list)}));
}

Layout Layout::whole() {
  // Every plain tensor of a call has it. It is never destroyed, so it serves during exit too.
  static const auto* const layout = new Layout(Mesh({1}, {0}), {Replicate{}});
  return *layout;
}

const Mesh& Layout::mesh() const noexcept { return data_->mesh; }

const std::vector<Placement>& Layout::placements() const noexcept { return data_->placements; }

std::optional<Shape> Layout::local_shape(const Shape& global_shape, int rank) const {
  data_->check_fit(global_shape);
  const std::optional<Shape> coordinates = mesh().coordinates(rank);
  if (!coordinates) return std::nullopt;
  if (data_->box_list) return data_->box_list->local_shape(global_shape, rank);
  const auto has_blocks = [](const ShardedAxis& axis) { return axis.shard.block > 1; };
  if (std::ranges::any_of(data_->sharded_axes, has_blocks)) {
    check_own_blocks(*data_, global_shape, *coordinates, rank);
  }
  Shape shape(global_shape.size());
  for (std::size_t index = 0; index < shape.size(); ++index) {
    shape[index] = Dimension(*data_, global_shape, index).local_length(*coordinates);
  }
  return shape;
}

std::vector<Box> Layout::boxes(const Shape& global_shape, int rank) const {
  data_->check_fit(global_shape);
  std::vector<Box> held;
  for (Holding& each : data_->holdings(global_shape, rank)) held.push_back(std::move(each.box));
  return held;
}

std::uint64_t Layout::hash() const noexcept { return data_->hash; }

bool Layout::operator==(const Layout& other) const noexcept {
  if (data_ == other.data_) return true;
  if (hash() != other.hash() || mesh() != other.mesh() || placements() != other.placements()) {
    return false;
  }
  const std::optional<BoxList>& own = data_->box_list;
  const std::optional<BoxList>& theirs = other.data_->box_list;
  return !own || !theirs ||
         (own->joined() == theirs->joined() && own->by_rank() == theirs->by_rank());
}

}  // namespace tensorbus

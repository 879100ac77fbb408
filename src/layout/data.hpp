// The insides of a Mesh and a Layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tensorbus/layout.hpp>
#include <unordered_map>
#include <vector>

#include "layout/box_list.hpp"
#include "layout/cut.hpp"

namespace tensorbus {

/// Places in a mesh's list of ranks, or distances between such places.
using Positions = std::vector<std::int64_t>;

/// Each of the positions, followed by those that are 1 to count - 1 strides on.
[[nodiscard]] Positions spread(const Positions& positions, std::int64_t count, std::int64_t stride);

/// A box that a rank holds, and where it starts in that rank's local tensor.
struct Holding {
  Box box;
  Shape local_start;
};

namespace detail {

struct MeshData {
  Shape shape;
  std::vector<int> ranks;
  std::unordered_map<int, std::int64_t> positions{};
  std::uint64_t hash = 0;
};

struct LayoutData {
  Mesh mesh;
  std::vector<Placement> placements{};
  std::optional<BoxList> box_list{};
  std::uint64_t hash = 0;

  /// The Shard placements, in the order in which they apply.
  std::vector<ShardedAxis> sharded_axes{};
  /// From a rank whose coordinates are 0 on those axes, to each rank along the Replicate axes, and
  /// to each along the Partial ones.
  Positions replicas{0};
  Positions terms{0};
  std::optional<ReduceOp> reduction{};

  [[nodiscard]] static const LayoutData& of(const Layout& layout) noexcept { return *layout.data_; }

  /// Throws unless the shape has the dimensions that the layout names, and contains its boxes.
  void check_fit(const Shape& global_shape) const;
  /// Throws if an edge of the rank's box falls inside one of this layout's blocks.
  void check_blocks(const Shape& global_shape, const Box& box, int rank) const;
  /// None is empty.
  [[nodiscard]] std::vector<Holding> holdings(const Shape& global_shape, int rank) const;
};

}  // namespace detail

using detail::LayoutData;

[[nodiscard]] constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) noexcept {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 32U);
}

/// All that two layouts on one mesh can differ in, as bytes.
[[nodiscard]] std::string encode_without_mesh(const LayoutData& layout);

}  // namespace tensorbus

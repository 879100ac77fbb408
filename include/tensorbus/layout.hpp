#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/reduce_op.hpp>
#include <tensorbus/tensor.hpp>
#include <utility>
#include <variant>
#include <vector>

namespace tensorbus {

namespace detail {
struct MeshData;
struct LayoutData;
}  // namespace detail

/// Distinct ranks, arranged along axes. Copies of it are cheap.
class TB_API Mesh {
 public:
  /// One axis.
  explicit Mesh(const std::vector<int>& ranks);
  /// The ranks are in row-major order.
  Mesh(Shape shape, std::vector<int> ranks);

  [[nodiscard]] const Shape& shape() const noexcept;
  [[nodiscard]] const std::vector<int>& ranks() const noexcept;
  /// The rank's index along each axis, or nothing if it is outside.
  [[nodiscard]] std::optional<Shape> coordinates(int rank) const;

  [[nodiscard]] std::uint64_t hash() const noexcept;
  [[nodiscard]] bool operator==(const Mesh& other) const noexcept;

 private:
  std::shared_ptr<const detail::MeshData> data_;
};

/// How a length that does not divide evenly is shared out.
enum class Split : std::uint8_t {
  /// As torch.chunk does: 5 over 4 gives 2, 2, 1, 0.
  chunk = 0,
  /// As numpy.array_split does: 2, 1, 1, 1.
  balanced = 1,
};

/// One of the tensors that a fused dimension joins.
struct Section {
  std::int64_t length = 0;
  /// If given, a head is never split, and with fewer heads than ranks, neighbours hold the same.
  std::optional<std::int64_t> heads{};

  friend bool operator==(const Section&, const Section&) = default;
};

/// The ranks along a mesh axis each hold a part of one dimension.
struct Shard {
  /// Counts from the end if negative.
  int dimension = 0;
  Split split = Split::chunk;
  /// Each rank's length, in place of a rule.
  std::vector<std::int64_t> sizes{};
  /// Each is split by itself, and a rank joins its parts of them.
  std::vector<Section> sections{};
  /// PyTorch's strided shard: the sections are this many chunks.
  std::int64_t split_factor = 1;
  /// Whole blocks of this length are shared out, and a split inside one is an error.
  std::int64_t block = 1;
  /// Of several axes on one dimension, the lowest order splits first, and then the leftmost.
  int order = 0;

  friend bool operator==(const Shard&, const Shard&) = default;
};

/// The ranks along a mesh axis hold the same values.
struct Replicate {
  friend bool operator==(const Replicate&, const Replicate&) = default;
};

/// The ranks along a mesh axis hold terms, whose reduction is the value.
struct Partial {
  ReduceOp op = ReduceOp::sum;

  friend bool operator==(const Partial&, const Partial&) = default;
};

using Placement = std::variant<Shard, Replicate, Partial>;

/// The elements from `start`, for `shape` indices in each dimension.
struct Box {
  Shape start;
  Shape shape;

  friend auto operator<=>(const Box&, const Box&) = default;
};

using BoxesByRank = std::map<int, std::vector<Box>>;

/// Which elements of a global tensor each rank holds. Copies of it are cheap.
class TB_API Layout {
 public:
  /// A placement for each axis of the mesh.
  Layout(Mesh mesh, std::vector<Placement> placements);
  /// A rank's local tensor is its boxes, joined along the dimension. Equal boxes are replicas.
  [[nodiscard]] static Layout from_boxes(BoxesByRank boxes, int dimension = 0);
  /// Rank 0 holds everything.
  [[nodiscard]] static Layout whole();

  /// For a layout of boxes, its ranks in order.
  [[nodiscard]] const Mesh& mesh() const noexcept;
  /// None for a layout of boxes.
  [[nodiscard]] const std::vector<Placement>& placements() const noexcept;

  /// Nothing if the rank is outside the mesh. Throws if the layout does not fit the shape.
  [[nodiscard]] std::optional<Shape> local_shape(const Shape& global_shape, int rank) const;
  /// The rank's boxes of the global tensor, in the order of its local tensor. None is empty.
  [[nodiscard]] std::vector<Box> boxes(const Shape& global_shape, int rank) const;

  /// For people, as Python would write it.
  [[nodiscard]] std::string describe() const;
  /// Bytes that any process can turn back into the layout. `decode` throws Corrupt.
  [[nodiscard]] std::string encode() const;
  [[nodiscard]] static Layout decode(std::string_view bytes);

  [[nodiscard]] std::uint64_t hash() const noexcept;
  [[nodiscard]] bool operator==(const Layout& other) const noexcept;

 private:
  friend struct detail::LayoutData;
  explicit Layout(std::shared_ptr<const detail::LayoutData> data) noexcept
      : data_(std::move(data)) {}

  std::shared_ptr<const detail::LayoutData> data_;
};

/// One rank's share of a global tensor.
struct TB_API Sharded {
  /// Nothing outside the mesh, which is not the same as an empty shard.
  std::optional<Tensor> local;
  Shape global_shape;
  Layout layout;
  int rank = 0;

  /// Throws, naming the rank, unless `local` is what the layout gives it. Every use checks this.
  void check() const;
};

using ShardedTensors = std::map<std::string, Sharded, std::less<>>;

}  // namespace tensorbus

template <>
struct std::hash<tensorbus::Layout> {
  std::size_t operator()(const tensorbus::Layout& layout) const noexcept { return layout.hash(); }
};

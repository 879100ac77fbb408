#include <algorithm>
#include <utility>

#include "base/checked.hpp"
#include "base/limits.hpp"
#include "layout/data.hpp"

namespace tensorbus {
namespace {

void check_mesh_shape(const Shape& shape, std::size_t ranks) {
  if (shape.empty() || shape.size() > limits::dimensions || std::ranges::min(shape) < 1) {
    fail<InvalidArgument>("a mesh needs 1 to {} axes, each with a rank, not the shape {}",
                          limits::dimensions, show_list(shape));
  }
  std::int64_t count = 1;
  for (const std::int64_t length : shape) count = checked_multiply(count, length);
  if (std::cmp_not_equal(count, ranks)) {
    fail<InvalidArgument>("a mesh of shape {} needs {} ranks, not {}", show_list(shape), count,
                          ranks);
  }
}

}  // namespace

Positions spread(const Positions& positions, std::int64_t count, std::int64_t stride) {
  Positions all;
  for (const std::int64_t position : positions) {
    for (std::int64_t step = 0; step < count; ++step) all.push_back(position + step * stride);
  }
  return all;
}

Mesh::Mesh(const std::vector<int>& ranks) : Mesh({std::ssize(ranks)}, ranks) {}

Mesh::Mesh(Shape shape, std::vector<int> ranks) {
  check_mesh_shape(shape, ranks.size());
  detail::MeshData data{std::move(shape), std::move(ranks)};
  data.positions.reserve(data.ranks.size());
  for (const std::int64_t length : data.shape) {
    data.hash = mix(data.hash, static_cast<std::uint64_t>(length));
  }
  for (const int rank : data.ranks) {
    if (rank < 0) fail<InvalidArgument>("a mesh cannot have the negative rank {}", rank);
    if (!data.positions.emplace(rank, std::ssize(data.positions)).second) {
      fail<InvalidArgument>("rank {} is in the mesh twice", rank);
    }
    data.hash = mix(data.hash, static_cast<std::uint64_t>(rank));
  }
  data_ = std::make_shared<const detail::MeshData>(std::move(data));
}

const Shape& Mesh::shape() const noexcept { return data_->shape; }

const std::vector<int>& Mesh::ranks() const noexcept { return data_->ranks; }

std::optional<Shape> Mesh::coordinates(int rank) const {
  const auto found = data_->positions.find(rank);
  if (found == data_->positions.end()) return std::nullopt;
  Shape result(shape().size());
  std::int64_t position = found->second;
  for (std::size_t axis = result.size(); axis-- > 0;) {
    result[axis] = position % shape()[axis];
    position /= shape()[axis];
  }
  return result;
}

std::uint64_t Mesh::hash() const noexcept { return data_->hash; }

bool Mesh::operator==(const Mesh& other) const noexcept {
  return data_ == other.data_ ||
         (hash() == other.hash() && shape() == other.shape() && ranks() == other.ranks());
}

}  // namespace tensorbus

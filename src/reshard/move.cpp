#include "reshard/move.hpp"

#include <algorithm>
#include <tensorbus/layout.hpp>

#include "layout/box_list.hpp"
#include "tensor/pieces.hpp"

namespace tensorbus::resharding {
namespace {

/// The largest box that starts at an element, and has at most that many, all consecutive.
Box box_at(const Shape& shape, std::int64_t element, std::int64_t most) {
  Box box{Shape(shape.size()), Shape(shape.size(), 1)};
  for (std::size_t index = shape.size(); index-- > 0; element /= shape[index]) {
    box.start[index] = element % shape[index];
  }
  for (std::size_t index = shape.size(); index-- > 0 && most > 0; most /= shape[index]) {
    box.shape[index] = std::min(shape[index] - box.start[index], most);
    if (box.shape[index] < shape[index]) break;
  }
  return box;
}

void erase_dimension(Geometry& geometry, std::size_t index) {
  geometry.shape.erase(geometry.shape.begin() + static_cast<std::ptrdiff_t>(index));
  geometry.strides.erase(geometry.strides.begin() + static_cast<std::ptrdiff_t>(index));
}

}  // namespace

void Move::check() const {
  for (const Region& source : std::span(regions).subspan(1)) {
    static_cast<void>(Transfer::between(regions.front(), source));
  }
}

void Move::simplify() {
  for (Region& region : regions) {
    region.geometry.shape.push_back(1);
    region.geometry.strides.push_back(1);
  }
  for (std::size_t inner = regions.front().geometry.shape.size() - 1; inner > 0; --inner) {
    const std::int64_t inner_length = regions.front().geometry.shape[inner];
    const std::int64_t outer_length = regions.front().geometry.shape[inner - 1];
    const auto continues = [&](const Region& region) {
      return region.geometry.strides[inner - 1] == inner_length * region.geometry.strides[inner];
    };
    if (inner_length > 1 && outer_length > 1 && !std::ranges::all_of(regions, continues)) continue;
    for (Region& region : regions) {
      erase_dimension(region.geometry, inner_length == 1 ? inner : inner - 1);
      region.geometry.shape[inner - 1] = inner_length * outer_length;
    }
  }
}

void Move::add_to(CopyProgram& program) const {
  if (!reduction) return program.copy(regions[0], regions[1]);
  program.reduce(regions[0], std::span(regions).subspan(1), *reduction);
}

std::vector<Move> Move::range(std::int64_t first, std::int64_t last) const {
  std::vector<Move> parts;
  while (first < last) {
    const Box box = box_at(regions.front().geometry.shape, first, last - first);
    Move& part = parts.emplace_back(Move{{}, reduction});
    for (const Region& region : regions) {
      part.regions.push_back(box_of(region, box.start, box.shape));
    }
    first += volume(box.shape);
  }
  return parts;
}

}  // namespace tensorbus::resharding

#include "shape/geometry.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/checked.hpp"
#include "base/limits.hpp"
#include "shape/dtype.hpp"

namespace tensorbus {
namespace {

void check_shape(const Shape& shape, DType dtype) {
  check_dtype(dtype);
  if (shape.size() > limits::dimensions) {
    fail<InvalidArgument>("the shape has {} dimensions, and the limit is {}", shape.size(),
                          limits::dimensions);
  }
  std::int64_t bits = dtype.element_bits();
  for (const std::int64_t length : shape) {
    if (length < 0) fail<InvalidArgument>("the shape {} has a negative length", show_list(shape));
    if (__builtin_mul_overflow(bits, std::max<std::int64_t>(length, 1), &bits)) {
      fail<InvalidArgument>("the size of shape {} overflows 64 bits", show_list(shape));
    }
  }
}

/// The stride and length of each dimension that has several indices, smallest step first.
std::vector<std::pair<std::int64_t, std::int64_t>> steps_of(const Geometry& geometry) {
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::size_t axis = 0; axis < geometry.shape.size(); ++axis) {
    if (geometry.shape[axis] > 1) steps.emplace_back(geometry.strides[axis], geometry.shape[axis]);
  }
  std::ranges::sort(steps, {}, [](const auto& step) { return std::abs(step.first); });
  return steps;
}

}  // namespace

Geometry Geometry::contiguous(const Shape& shape, DType dtype) {
  check_shape(shape, dtype);
  Strides strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return {dtype, shape, std::move(strides)};
}

void Geometry::check() const {
  check_shape(shape, dtype);
  if (strides.size() != shape.size()) {
    fail<InvalidArgument>("the shape {} needs {} strides, not {}", show_list(shape), shape.size(),
                          show_list(strides));
  }
  const Extent reach = extent();
  // Packed elements are counted in bits, and the copy engine multiplies a stride by its length.
  static_cast<void>(checked_multiply(reach.end - reach.begin, 16));
}

std::int64_t Geometry::size() const noexcept {
  std::int64_t count = 1;
  for (const std::int64_t length : shape) count *= length;
  return count;
}

std::int64_t Geometry::nbytes() const noexcept {
  return divide_up(size() * dtype.element_bits(), 8);
}

Extent Geometry::extent() const {
  if (size() == 0) return {};
  std::int64_t lowest = 0;
  std::int64_t highest = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t reach = checked_multiply(strides[axis], shape[axis] - 1);
    std::int64_t& bound = reach < 0 ? lowest : highest;
    bound = checked_add(bound, reach);
  }
  const std::int64_t bits = dtype.element_bits();
  return {-divide_up(checked_multiply(lowest, -bits), 8),
          divide_up(checked_multiply(highest, bits), 8)};
}

bool Geometry::is_contiguous() const noexcept {
  if (size() == 0) return true;
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

bool Geometry::is_dense() const {
  if (is_contiguous()) return true;
  std::int64_t expected = 1;
  for (const auto& [stride, length] : steps_of(*this)) {
    if (stride == 0) continue;
    if (stride != expected) return false;
    expected *= length;
  }
  return true;
}

bool Geometry::may_repeat_elements() const {
  if (is_contiguous()) return false;
  std::int64_t reach = 0;
  for (const auto& [stride, length] : steps_of(*this)) {
    if (std::abs(stride) <= reach) return true;
    reach += std::abs(stride) * (length - 1);
  }
  return false;
}

void check_layout(std::string_view layout, std::size_t dimensions) {
  const auto fits = [&](char letter) {
    return letter >= 'A' && letter <= 'Z' && layout.find(letter) == layout.rfind(letter);
  };
  if (layout.empty() || (layout.size() == dimensions && std::ranges::all_of(layout, fits))) return;
  fail<InvalidArgument>("the layout {} must be {} distinct capital letters, one for each dimension",
                        quote(layout), dimensions);
}

}  // namespace tensorbus

// The Tensor methods that give another view of the same memory.
#include <algorithm>
#include <numeric>

#include "base/checked.hpp"
#include "tensor/view.hpp"

namespace tensorbus {
namespace {

/// A negative dimension counts from the last.
std::size_t axis_of(const Geometry& geometry, int dimension) {
  const auto count = static_cast<int>(geometry.shape.size());
  if (dimension < -count || dimension >= count) {
    fail<InvalidArgument>("shape {} has no dimension {}", show_list(geometry.shape), dimension);
  }
  return static_cast<std::size_t>(dimension < 0 ? dimension + count : dimension);
}

/// Finishes a view of part of a tensor, which starts that many elements on.
Tensor part_of(const View& whole, View part, std::int64_t elements) {
  if (part.geometry.size() == 0) return std::move(part).tensor();
  const std::int64_t bits = part.geometry.dtype.element_bits();
  // Writing a part that shares a byte with the rest of the tensor would change the rest.
  const bool ends_with_whole = whole.geometry.is_contiguous() && part.geometry.is_contiguous() &&
                               elements + part.geometry.size() == whole.geometry.size();
  if (elements * bits % 8 != 0 || (part.geometry.size() * bits % 8 != 0 && !ends_with_whole)) {
    fail<InvalidArgument>("{} is packed, and this view would split one of its bytes",
                          part.geometry.dtype.name());
  }
  part.data += elements * bits / 8;
  return std::move(part).tensor();
}

Shape resolve_shape(Shape shape, const Geometry& from) {
  const auto unknown = std::ranges::find(shape, -1);
  const Shape asked = shape;
  if (unknown != shape.end()) {
    *unknown = 1;
    const std::int64_t known = Geometry::contiguous(shape, from.dtype).size();
    if (known == 0)
      fail<InvalidArgument>("reshape: -1 could be any length in {}", show_list(asked));
    *unknown = from.size() / known;
  }
  if (Geometry::contiguous(shape, from.dtype).size() != from.size()) {
    fail<InvalidArgument>("reshape: {} does not hold as many elements as {}", show_list(asked),
                          show_list(from.shape));
  }
  return shape;
}

/// Deals each new dimension, innermost first, out of a stretch of evenly spaced old elements.
std::optional<Strides> reshaped_strides(const Geometry& from, const Shape& shape) {
  Strides strides(shape.size());
  std::size_t next = from.shape.size();
  std::int64_t left = 1;  // the elements of the stretch that are not yet dealt
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      --next;
      if (from.shape[next] == 1) continue;
      if (left == 1) stride = from.strides[next];
      if (from.strides[next] != stride * left) return std::nullopt;
      left *= from.shape[next];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

}  // namespace

Tensor Tensor::slice(int dimension, std::int64_t start, std::int64_t stop,
                     std::int64_t step) const {
  View part = *view_;
  const std::size_t axis = axis_of(part.geometry, dimension);
  const std::int64_t length = part.geometry.shape[axis];
  const bool fits = step > 0 ? 0 <= start && start <= stop && stop <= length
                             : step < 0 && -1 <= stop && stop <= start && start < length;
  if (!fits) {
    fail<InvalidArgument>("slice: {}:{}:{} does not fit a length of {}", start, stop, step, length);
  }
  const std::int64_t count = (stop - start) / step + ((stop - start) % step != 0 ? 1 : 0);
  const std::int64_t stride = part.geometry.strides[axis];
  part.geometry.shape[axis] = count;
  if (part.geometry.size() == 0) return std::move(part).tensor();
  if (count > 1) part.geometry.strides[axis] = stride * step;
  return part_of(*view_, std::move(part), start * stride);
}

Tensor Tensor::select(int dimension, std::int64_t index) const {
  View part = *view_;
  const std::size_t axis = axis_of(part.geometry, dimension);
  if (index < 0 || index >= shape()[axis]) {
    fail<InvalidArgument>("select: index {} does not fit a length of {}", index, shape()[axis]);
  }
  const auto at = static_cast<std::ptrdiff_t>(axis);
  part.geometry.shape.erase(part.geometry.shape.begin() + at);
  part.geometry.strides.erase(part.geometry.strides.begin() + at);
  if (!part.layout.empty()) part.layout.erase(axis, 1);
  return part_of(*view_, std::move(part), size() == 0 ? 0 : index * strides()[axis]);
}

Tensor Tensor::permute(const std::vector<int>& order) const {
  View result = *view_;
  std::vector<std::size_t> axes;
  axes.reserve(order.size());
  for (const int dimension : order) axes.push_back(axis_of(view_->geometry, dimension));
  std::vector<std::size_t> all(shape().size());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) {
    fail<InvalidArgument>("permute: {} must name each of {} dimensions once",
                          show_list(Shape(order.begin(), order.end())), all.size());
  }
  for (const std::size_t axis : all) {
    result.geometry.shape[axis] = shape()[axes[axis]];
    result.geometry.strides[axis] = strides()[axes[axis]];
    if (!layout().empty()) result.layout[axis] = layout()[axes[axis]];
  }
  return std::move(result).tensor();
}

Tensor Tensor::reshape(const Shape& shape) const {
  const Geometry& from = view_->geometry;
  Geometry to = Geometry::contiguous(resolve_shape(shape, from), from.dtype);
  if (!from.is_contiguous()) {
    auto strides = reshaped_strides(from, to.shape);
    if (!strides) {
      fail<InvalidArgument>(
          "reshape: shape {} with strides {} cannot be viewed as {}; copy it first",
          show_list(from.shape), show_list(from.strides), show_list(to.shape));
    }
    to.strides = std::move(*strides);
  }
  return View{view_->storage, view_->data, std::move(to)}.tensor();
}

Tensor Tensor::view(DType dtype) const {
  const std::int64_t from = this->dtype().element_bits();
  const std::int64_t to = Geometry::contiguous({}, dtype).dtype.element_bits();
  View result = *view_;
  Geometry& geometry = result.geometry;
  geometry.dtype = dtype;
  if (from == to) return std::move(result).tensor();
  bool fits = !shape().empty() && (shape().back() <= 1 || strides().back() == 1);
  for (std::size_t axis = 0; fits && axis < shape().size(); ++axis) {
    const bool last = axis + 1 == shape().size();
    std::int64_t& scaled = last ? geometry.shape[axis] : geometry.strides[axis];
    const std::int64_t bits = checked_multiply(scaled, from);
    fits = bits % to == 0 || (!last && shape()[axis] <= 1);
    scaled = bits / to;
  }
  if (!fits) {
    fail<InvalidArgument>("view: the last dimension of {} {} is not a whole run of {} elements",
                          this->dtype().name(), show_list(shape()), dtype.name());
  }
  geometry.strides.back() = 1;
  return std::move(result).tensor();
}

}  // namespace tensorbus

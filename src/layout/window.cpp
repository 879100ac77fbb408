#include "layout/window.hpp"

#include "base/error.hpp"
#include "layout/box_list.hpp"

namespace tensorbus {
namespace {

bool lies_within(const Shape& local, const Shape& start, const Shape& shape) noexcept {
  if (start.size() != local.size() || shape.size() != local.size()) return false;
  for (std::size_t index = 0; index < local.size(); ++index) {
    if (start[index] < 0 || shape[index] < 0 || shape[index] > local[index] - start[index]) {
      return false;
    }
  }
  return true;
}

/// Whether each run of neighbouring elements begins and ends between two bytes.
bool has_whole_bytes(const Geometry& local, const Geometry& part, std::int64_t first) {
  const std::int64_t bits = part.dtype.element_bits();
  if (part.shape == local.shape) return true;
  if (first * bits % 8 != 0) return false;
  if (local.is_contiguous() && part.is_contiguous() && first + part.size() == local.size()) {
    return true;
  }
  std::int64_t run = 1;
  for (std::size_t index = part.shape.size(); index-- > 0;) {
    if (part.shape[index] == 1) continue;
    if (part.strides[index] == run) {
      run *= part.shape[index];
    } else if (part.strides[index] * bits % 8 != 0) {
      return false;
    }
  }
  return run * bits % 8 == 0;
}

}  // namespace

Window window_of(const Geometry& local, const Shape& start, const Shape& shape) {
  if (!lies_within(local.shape, start, shape)) {
    fail<InvalidArgument>("a local tensor of shape {} has no box from {} of shape {}",
                          show_list(local.shape), show_list(start), show_list(shape));
  }
  Geometry part{local.dtype, shape, local.strides};
  if (part.size() == 0) return {0, std::move(part)};
  std::int64_t first = 0;
  for (std::size_t index = 0; index < start.size(); ++index) {
    first += start[index] * local.strides[index];
  }
  const std::int64_t bits = local.dtype.element_bits();
  if (bits % 8 != 0 && !has_whole_bytes(local, part, first)) {
    fail<InvalidArgument>(
        "{} is packed, and the box {} of a local tensor of shape {} would split one of its bytes",
        local.dtype.name(), show_box({start, shape}), show_list(local.shape));
  }
  return {first * bits / 8, std::move(part)};
}

}  // namespace tensorbus

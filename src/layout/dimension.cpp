#include "layout/dimension.hpp"

#include <algorithm>
#include <utility>

namespace tensorbus {
namespace {

void append(std::vector<Interval>& intervals, Interval next) {
  if (!intervals.empty() && intervals.back().end() == next.start) {
    intervals.back().length += next.length;
  } else {
    intervals.push_back(next);
  }
}

/// What is left of `held` if only those indices of its joined intervals are kept.
std::vector<Interval> select(const std::vector<Interval>& held, const std::vector<Interval>& kept) {
  std::vector<Interval> result;
  auto current = held.begin();
  std::int64_t passed = 0;
  for (const Interval& wanted : kept) {
    for (std::int64_t index = wanted.start; index < wanted.end();) {
      while (index >= passed + current->length) passed += (current++)->length;
      const std::int64_t length = std::min(wanted.end(), passed + current->length) - index;
      append(result, {current->start + index - passed, length});
      index += length;
    }
  }
  return result;
}

bool continues(const Stretch& last, const Stretch& next) {
  return last.repeats == 1 && next.repeats == 1 && last.holders == next.holders &&
         last.local_start + last.global.length == next.local_start;
}

}  // namespace

Dimension::Dimension(const LayoutData& layout, const Shape& global_shape, std::size_t index)
    : length_(global_shape[index]) {
  for (const ShardedAxis& axis : layout.sharded_axes) {
    if (axis.splits(index, global_shape.size())) axes_.push_back(&axis);
  }
}

std::int64_t Dimension::local_length(const Shape& coordinates) const {
  std::int64_t length = length_;
  for (const ShardedAxis* axis : axes_) {
    length = Cut(*axis, length).local_length(coordinates[axis->axis]);
  }
  return length;
}

std::vector<Interval> Dimension::intervals(const Shape& coordinates) const {
  std::vector<Interval> held;
  if (length_ > 0) held.push_back({0, length_});
  std::int64_t length = length_;
  for (const ShardedAxis* axis : axes_) {
    const Cut cut(*axis, length);
    held = select(held, cut.intervals(coordinates[axis->axis]));
    length = cut.local_length(coordinates[axis->axis]);
  }
  return held;
}

/// The longest stretch that begins where `wanted` does.
Stretch Dimension::locate(Interval wanted) const {
  Stretch stretch{wanted, wanted.start, {0}};
  std::int64_t length = length_;
  for (const ShardedAxis* axis : axes_) {
    const Cut cut(*axis, length);
    // Only the last axis has repeats: the next part of an earlier one is cut again.
    const std::int64_t reach = axis == axes_.back() ? stretch.global.length : 0;
    const auto [part, copies, local, repeats] = cut.locate(stretch.local_start, reach);
    stretch.repeats = repeats;
    stretch.step = copies * axis->stride;
    stretch.local_start = local.start;
    stretch.global.length = std::min(stretch.global.length, local.length);
    for (std::int64_t& holder : stretch.holders) holder += part * axis->stride;
    if (copies > 1) stretch.holders = spread(stretch.holders, copies, axis->stride);
    length = cut.local_length(part);
  }
  return stretch;
}

std::vector<Stretch> Dimension::find(Interval wanted) const {
  std::vector<Stretch> found;
  for (std::int64_t index = wanted.start; index < wanted.end(); index = found.back().end()) {
    Stretch next = locate({index, wanted.end() - index});
    if (!found.empty() && continues(found.back(), next)) {
      found.back().global.length += next.global.length;
    } else {
      found.push_back(std::move(next));
    }
  }
  return found;
}

}  // namespace tensorbus

#include "layout/box_list.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/checked.hpp"

namespace tensorbus {
namespace {

std::size_t count_dimensions(const BoxesByRank& boxes) {
  for (const auto& [rank, own] : boxes) {
    if (!own.empty()) return own.front().shape.size();
  }
  fail<InvalidArgument>("a layout of boxes needs at least one box");
}

std::vector<BoxList::Entry> distinct_boxes(const BoxesByRank& boxes, std::size_t joined) {
  std::map<Box, BoxList::Entry> found;
  for (const auto& [rank, own] : boxes) {
    std::int64_t offset = 0;
    for (const Box& box : own) {
      if (std::ranges::min(box.shape) > 0) {
        BoxList::Entry& entry = found.try_emplace(box, BoxList::Entry{box, {}, {}}).first->second;
        entry.ranks.push_back(rank);
        entry.offsets.push_back(offset);
      }
      offset = checked_add(offset, box.shape[joined]);
    }
  }
  std::vector<BoxList::Entry> entries;
  entries.reserve(found.size());
  for (auto& [box, entry] : found) entries.push_back(std::move(entry));
  return entries;
}

}  // namespace

std::string show_box(const Box& box) {
  std::string shown;
  for (std::size_t index = 0; index < box.shape.size(); ++index) {
    shown += text("{}{}:{}", index == 0 ? "" : ", ", box.start[index],
                  box.start[index] + box.shape[index]);
  }
  return text("[{}]", shown);
}

std::optional<Box> intersect(const Box& left, const Box& right) {
  Box common;
  for (std::size_t index = 0; index < left.shape.size(); ++index) {
    const std::int64_t start = std::max(left.start[index], right.start[index]);
    const std::int64_t end =
        std::min(left.start[index] + left.shape[index], right.start[index] + right.shape[index]);
    if (end <= start) return std::nullopt;
    common.start.push_back(start);
    common.shape.push_back(end - start);
  }
  return common;
}

std::int64_t volume(const Shape& shape) noexcept {
  std::int64_t count = 1;
  for (const std::int64_t length : shape) count *= length;
  return count;
}

BoxList::BoxList(BoxesByRank boxes, int dimension)
    : by_rank_(std::move(boxes)), reach_(count_dimensions(by_rank_)) {
  const auto count = static_cast<int>(reach_.size());
  if (dimension < -count || dimension >= count) {
    fail<InvalidArgument>("boxes of {} dimensions cannot be joined along dimension {}", count,
                          dimension);
  }
  joined_ = static_cast<std::size_t>(dimension < 0 ? dimension + count : dimension);
  for (const auto& [rank, own] : by_rank_) check_boxes_of(rank);
  entries_ = distinct_boxes(by_rank_, joined_);
  sort_entries();
  find_conflict();
}

void BoxList::check_boxes_of(int rank) {
  const std::vector<Box>& own = by_rank_.at(rank);
  for (const auto& [start, shape] : own) {
    if (start.size() != reach_.size() || shape.size() != reach_.size() ||
        std::ranges::min(start) < 0 || std::ranges::min(shape) < 0) {
      fail<InvalidArgument>(
          "rank {} has a box from {} of shape {}, but each needs {} numbers, none negative", rank,
          show_list(start), show_list(shape), reach_.size());
    }
    for (std::size_t index = 0; index < reach_.size(); ++index) {
      reach_[index] = std::max(reach_[index], checked_add(start[index], shape[index]));
      if (index != joined_ && shape[index] != own.front().shape[index]) {
        fail<InvalidArgument>("rank {}'s boxes of shapes {} and {} do not join along dimension {}",
                              rank, show_list(own.front().shape), show_list(shape), joined_);
      }
    }
  }
}

/// Along the dimension that tells the most boxes apart.
void BoxList::sort_entries() {
  std::size_t most = 0;
  for (std::size_t index = 0; index < reach_.size(); ++index) {
    std::set<std::int64_t> starts;
    for (const Entry& entry : entries_) starts.insert(entry.box.start[index]);
    if (starts.size() <= most) continue;
    most = starts.size();
    sorted_ = index;
  }
  std::ranges::stable_sort(entries_, {},
                           [&](const Entry& each) { return each.box.start[sorted_]; });
  for (const Entry& entry : entries_) longest_ = std::max(longest_, entry.box.shape[sorted_]);
}

void BoxList::find_conflict() {
  for (const Entry& entry : entries_) {
    for (const Entry& other : near(entry.box)) {
      if (&other >= &entry) break;
      if (!intersect(other.box, entry.box)) continue;
      conflict_ = text("rank {}'s box {} and rank {}'s box {}", other.ranks.front(),
                       show_box(other.box), entry.ranks.front(), show_box(entry.box));
      return;
    }
  }
}

void BoxList::check_fit(const Shape& global_shape) const {
  if (!std::ranges::equal(reach_, global_shape, std::less_equal())) {
    fail<InvalidArgument>("the layout's boxes reach to {}, which does not fit in the shape {}",
                          show_list(reach_), show_list(global_shape));
  }
}

void BoxList::check_no_conflict() const {
  if (conflict_.empty()) return;
  fail<InvalidArgument>("{} conflict: a source's boxes must be equal or not overlap", conflict_);
}

Shape BoxList::local_shape(const Shape& global_shape, int rank) const {
  const std::vector<Box>& own = by_rank_.at(rank);
  Shape shape = own.empty() ? global_shape : own.front().shape;
  shape[joined_] = 0;
  for (const Box& box : own) shape[joined_] += box.shape[joined_];
  return shape;
}

std::span<const BoxList::Entry> BoxList::near(const Box& box) const {
  const auto start_of = [&](const Entry& entry) { return entry.box.start[sorted_]; };
  const std::int64_t start = box.start[sorted_];
  return {std::ranges::upper_bound(entries_, start - longest_, {}, start_of),
          std::ranges::lower_bound(entries_, start + box.shape[sorted_], {}, start_of)};
}

}  // namespace tensorbus

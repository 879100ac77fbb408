#include "group/free_list.hpp"

namespace tensorbus::group {

void FreeList::give(std::int64_t begin, std::int64_t bytes) {
  auto next = by_begin_.lower_bound(begin);
  if (next != by_begin_.end() && next->first == begin + bytes) {
    bytes += next->second;
    next = erase(next);
  }
  if (next != by_begin_.begin()) {
    if (const auto before = std::prev(next); before->first + before->second == begin) {
      begin = before->first;
      bytes += before->second;
      erase(before);
    }
  }
  by_begin_.emplace(begin, bytes);
  by_length_.emplace(bytes, begin);
}

std::optional<std::int64_t> FreeList::take(std::int64_t bytes) {
  const auto best = by_length_.lower_bound({bytes, 0});
  if (best == by_length_.end()) return std::nullopt;
  const auto [length, begin] = *best;
  erase(by_begin_.find(begin));
  if (length > bytes) give(begin + bytes, length - bytes);
  return begin;
}

void FreeList::forget(std::int64_t begin, std::int64_t bytes) {
  auto range = by_begin_.lower_bound(begin);
  while (range != by_begin_.end() && range->first < begin + bytes) range = erase(range);
}

FreeList::Ranges::iterator FreeList::erase(Ranges::iterator range) {
  by_length_.erase({range->second, range->first});
  return by_begin_.erase(range);
}

}  // namespace tensorbus::group

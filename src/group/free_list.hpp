#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace tensorbus::group {

/// The unused ranges of a space of offsets. The same calls give the same offsets on every rank.
class FreeList {
 public:
  /// Joins the range to its neighbours.
  void give(std::int64_t begin, std::int64_t bytes);
  /// From the smallest range that is long enough.
  [[nodiscard]] std::optional<std::int64_t> take(std::int64_t bytes);
  /// Forgets the ranges that start within this one.
  void forget(std::int64_t begin, std::int64_t bytes);

 private:
  using Ranges = std::map<std::int64_t, std::int64_t>;

  Ranges::iterator erase(Ranges::iterator range);

  Ranges by_begin_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_length_;
};

}  // namespace tensorbus::group

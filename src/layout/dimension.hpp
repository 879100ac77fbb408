#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "layout/data.hpp"

namespace tensorbus {

/// Indices of a global dimension that lie next to each other in some ranks' local tensors too.
struct Stretch {
  Interval global;
  std::int64_t local_start = 0;
  /// What this dimension's mesh axes add to those ranks' positions.
  Positions holders;
};

/// One dimension of a global tensor, and the mesh axes that split it, each what the last one left.
class Dimension {
 public:
  Dimension(const LayoutData& layout, const Shape& global_shape, std::size_t index);

  [[nodiscard]] std::int64_t local_length(const Shape& coordinates) const;
  /// The global indices that the rank holds, in the order of its local tensor.
  [[nodiscard]] std::vector<Interval> intervals(const Shape& coordinates) const;
  /// Who holds these global indices.
  [[nodiscard]] std::vector<Stretch> find(Interval wanted) const;

 private:
  [[nodiscard]] Stretch locate(Interval wanted) const;

  std::int64_t length_;
  std::vector<const ShardedAxis*> axes_;
};

/// Calls `visit(choice)` for each way to choose one index into each list, in row-major order.
template <class Item, class Visit>
void for_each_choice(const std::vector<std::vector<Item>>& lists, Visit visit) {
  for (const std::vector<Item>& list : lists) {
    if (list.empty()) return;
  }
  std::vector<std::size_t> choice(lists.size());
  for (bool more = true; more;) {
    visit(std::span<const std::size_t>(choice));
    more = false;
    for (std::size_t index = lists.size(); !more && index-- > 0;) {
      more = ++choice[index] < lists[index].size();
      if (!more) choice[index] = 0;
    }
  }
}

}  // namespace tensorbus

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "layout/grid.hpp"

namespace tensorbus {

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

}  // namespace tensorbus

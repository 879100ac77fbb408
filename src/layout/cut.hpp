#pragma once

#include <cstddef>
#include <cstdint>
#include <tensorbus/layout.hpp>
#include <vector>

namespace tensorbus {

/// Consecutive indices of one dimension.
struct Interval {
  std::int64_t start = 0;
  std::int64_t length = 0;

  [[nodiscard]] std::int64_t end() const noexcept { return start + length; }
};

/// A Shard placement that has been checked against its mesh.
struct ShardedAxis {
  ShardedAxis(Shard placement, const Shape& mesh_shape, std::size_t index);

  /// Whether it splits that dimension of a tensor that has so many.
  [[nodiscard]] bool splits(std::size_t dimension, std::size_t dimensions) const noexcept;

  Shard shard;
  std::size_t axis;
  /// The ranks along the axis, and the distance between them in the mesh's list.
  std::int64_t parts;
  std::int64_t stride = 1;
  /// The running totals of its sizes or its sections, from 0.
  std::vector<std::int64_t> totals{0};
};

/// How one mesh axis shares out a length. No answer takes a look at every rank.
class Cut {
 public:
  /// Where an index lies.
  struct Spot {
    /// It is held by `copies` neighbouring parts, starting with this one.
    std::int64_t part;
    std::int64_t copies;
    /// Its index there, and how many indices from it on lie next to each other in both.
    Interval local;
    /// So many holders in a row, from this one, each have the next indices at that same place.
    std::int64_t repeats;
  };

  Cut(const ShardedAxis& axis, std::int64_t length);

  [[nodiscard]] std::int64_t local_length(std::int64_t part) const;
  /// What the part holds, in rising order.
  [[nodiscard]] std::vector<Interval> intervals(std::int64_t part) const;
  /// Repeats are counted only within `reach` indices.
  [[nodiscard]] Spot locate(std::int64_t index, std::int64_t reach) const;

 private:
  /// `repeats` stretches of one length, each of which is shared out by itself in whole units.
  struct Band {
    std::int64_t length;
    std::int64_t repeats;
    std::int64_t unit;
    std::int64_t copies;
  };

  [[nodiscard]] std::size_t band_count() const noexcept;
  [[nodiscard]] Band band(std::size_t index) const noexcept;
  [[nodiscard]] std::int64_t boundary(const Band& band, std::int64_t holder) const noexcept;
  [[nodiscard]] Interval share(const Band& band, std::int64_t part) const noexcept;
  [[nodiscard]] std::int64_t first_holder(const Band& band, std::int64_t index) const noexcept;
  [[nodiscard]] std::int64_t count_alike(const Band& band, std::int64_t part,
                                         std::int64_t most) const;

  const ShardedAxis* axis_;
  std::int64_t length_;
};

}  // namespace tensorbus

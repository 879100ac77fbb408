#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tensorbus/layout.hpp>
#include <vector>

namespace tensorbus {

/// "[0:4, 2:6]"
[[nodiscard]] std::string show_box(const Box& box);
/// Nothing if they have no element in common.
[[nodiscard]] std::optional<Box> intersect(const Box& left, const Box& right);
[[nodiscard]] std::int64_t volume(const Shape& shape) noexcept;

/// A layout that is given as plain boxes, checked, and sorted for searching.
class BoxList {
 public:
  /// A box that is not empty, and all the ranks that list it.
  struct Entry {
    Box box;
    std::vector<int> ranks;
    /// Where each of them has it, along the joining dimension.
    std::vector<std::int64_t> offsets;
  };

  BoxList(BoxesByRank boxes, int dimension);

  [[nodiscard]] const BoxesByRank& by_rank() const noexcept { return by_rank_; }
  [[nodiscard]] std::size_t joined() const noexcept { return joined_; }

  void check_fit(const Shape& global_shape) const;
  /// Throws if two boxes overlap without being equal. Only a source needs this.
  void check_no_conflict() const;

  /// For a rank that it lists.
  [[nodiscard]] Shape local_shape(const Shape& global_shape, int rank) const;
  /// Includes every entry that meets the box.
  [[nodiscard]] std::span<const Entry> near(const Box& box) const;

 private:
  void check_boxes_of(int rank);
  void sort_entries();
  void find_conflict();

  BoxesByRank by_rank_;
  std::size_t joined_ = 0;
  /// The smallest shape that contains all the boxes.
  Shape reach_;
  /// In the order of their starts along `sorted_`, where none is longer than `longest_`.
  std::vector<Entry> entries_;
  std::size_t sorted_ = 0;
  std::int64_t longest_ = 0;
  std::string conflict_;
};

}  // namespace tensorbus

#pragma once

#include <cstdint>
#include <string_view>
#include <tensorbus/tensor.hpp>

namespace tensorbus {

/// The bytes that a tensor reaches, counted from its first element. Both are 0 if it is empty.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// Where a tensor's elements lie. Once check() has passed, none of the arithmetic can overflow.
struct Geometry {
  DType dtype;
  Shape shape;
  Strides strides;

  /// Checked, and row-major.
  [[nodiscard]] static Geometry contiguous(const Shape& shape, DType dtype);

  void check() const;

  [[nodiscard]] std::int64_t size() const noexcept;
  [[nodiscard]] std::int64_t nbytes() const noexcept;
  [[nodiscard]] Extent extent() const;
  [[nodiscard]] bool is_contiguous() const noexcept;
  /// Its elements fill its extent, upwards, in some order of its dimensions. A dimension of stride
  /// 0 repeats them, and is not counted.
  [[nodiscard]] bool is_dense() const;
  /// Whether two indices may name one element. Exact for every slice and permutation.
  [[nodiscard]] bool may_repeat_elements() const;

  friend bool operator==(const Geometry&, const Geometry&) = default;
};

/// Throws unless the tag is empty, or has one distinct capital letter for each dimension.
void check_layout(std::string_view layout, std::size_t dimensions);

}  // namespace tensorbus

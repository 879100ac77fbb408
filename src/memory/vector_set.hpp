// What is compiled once for each width of vector.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <string_view>

#include "memory/vectors.hpp"

namespace tensorbus::vectors {

inline constexpr std::size_t line_bytes = 64;
inline constexpr std::size_t op_count = static_cast<std::size_t>(ReduceOp::bitwise_xor) + 1;

/// By ReduceOp. Null where the dtype does not have the operation.
using Reducers = std::array<Reducer, op_count>;

/// The logarithm of an element's bytes.
[[nodiscard]] constexpr std::size_t size_class(DType dtype) noexcept {
  return static_cast<std::size_t>(std::countr_zero(dtype.bits / 8U));
}

struct VectorSet {
  /// By DLPack's type code, then by size class.
  std::array<std::array<Reducers, 5>, static_cast<std::size_t>(DType::Code::float8_e5m2fnuz) + 1>
      reducers;
  /// Copies at least one line, from its end to its start.
  void (*copy_backwards)(std::byte* to, const std::byte* from, std::size_t bytes) noexcept;
  /// From float32, for at least a line of results. The second is null without an instruction for
  /// it.
  Converter narrow_to_bfloat16;
  Converter narrow_to_float16;
};

extern const VectorSet baseline;
extern const VectorSet avx2;
extern const VectorSet avx512;

/// Null if this processor cannot run it. Throws if there is no such name.
[[nodiscard]] const VectorSet* find_set(std::string_view name);
/// The widest that the processor and $TENSORBUS_VECTORS allow.
[[nodiscard]] const VectorSet& choose_set();

[[nodiscard]] Reducer reducer_in(const VectorSet& set, DType dtype, ReduceOp op);

}  // namespace tensorbus::vectors

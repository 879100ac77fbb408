// Reductions one element at a time, which share no code with the library's.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support.hpp"

namespace test {

using ByteSpan = std::span<const std::uint8_t>;

[[nodiscard]] std::vector<tb::DType> reducible_dtypes();
[[nodiscard]] std::vector<tb::ReduceOp> reductions_of(tb::DType dtype);

/// Random elements, some of them zero. Floats are alike in size, so the order of a sum shows, and
/// below 1, so that of eight overflows no format.
[[nodiscard]] Bytes random_operands(tb::DType dtype, std::size_t bytes);

/// Folds the sources from first to last. Floats of under 32 bits are folded as float32.
[[nodiscard]] Bytes reduce_plainly(const std::vector<ByteSpan>& sources, tb::DType dtype,
                                   tb::ReduceOp op);

}  // namespace test

#pragma once

#include <cstdint>
#include <string_view>
#include <tensorbus/api.hpp>

namespace tensorbus {

/// How the values of several ranks become one. Ranks compare these numbers, so they never change.
enum class ReduceOp : std::uint8_t {
  sum = 0,
  avg = 1,
  prod = 2,
  min = 3,
  max = 4,
  /// These three give 1 or 0, in the values' own dtype.
  logical_and = 5,
  logical_or = 6,
  logical_xor = 7,
  bitwise_and = 8,
  bitwise_or = 9,
  bitwise_xor = 10,
};

/// The enumerator's name.
[[nodiscard]] TB_API std::string_view to_string(ReduceOp op) noexcept;
/// Reads an enumerator's name, or "all" for logical_and, or "any" for logical_or.
[[nodiscard]] TB_API ReduceOp parse_reduce_op(std::string_view name);

}  // namespace tensorbus

#pragma once

#include <cstdint>

#include "base/error.hpp"

namespace tensorbus {

[[nodiscard]] inline std::int64_t checked_add(std::int64_t left, std::int64_t right) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) {
    fail<InvalidArgument>("the size overflows 64 bits ({} + {})", left, right);
  }
  return sum;
}

[[nodiscard]] inline std::int64_t checked_multiply(std::int64_t left, std::int64_t right) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) {
    fail<InvalidArgument>("the size overflows 64 bits ({} x {})", left, right);
  }
  return product;
}

/// For a value that is not negative.
[[nodiscard]] constexpr std::int64_t divide_up(std::int64_t value, std::int64_t unit) noexcept {
  return value / unit + (value % unit != 0 ? 1 : 0);
}

[[nodiscard]] inline std::int64_t round_up(std::int64_t value, std::int64_t unit) {
  return checked_multiply(divide_up(value, unit), unit);
}

}  // namespace tensorbus

#include "tensor/number.hpp"

#include <bit>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "memory/dialect.hpp"

namespace tensorbus {
namespace {

[[noreturn]] void refuse(auto value, DType type) {
  fail<InvalidArgument>("{} does not fit its parameter, which is {}", value, type.name());
}

/// Rounding this to a narrower type gives what rounding the double once would.
float round_to_odd(double value) {
  auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  if (std::abs(nearest) > std::abs(value)) nearest = std::nextafter(nearest, 0.0F);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(nearest) | 1U);
}

struct Rounded {
  std::uint64_t bits;
  double value;
};

Rounded round_to(double value, DType type) {
  if (type == float64) return {std::bit_cast<std::uint64_t>(value), value};
  if (type == float32) {
    const auto narrow = static_cast<float>(value);
    return {std::bit_cast<std::uint32_t>(narrow), narrow};
  }
  if (type != float16 && type != bfloat16) refuse(value, type);
  const std::uint32_t format = type == float16 ? TB_FORMAT_FLOAT16 : TB_FORMAT_BFLOAT16;
  const auto wide = std::bit_cast<std::uint32_t>(round_to_odd(value));
  const std::uint32_t bits = kernels::tb_convert(wide, TB_FORMAT_FLOAT32, format);
  return {bits, std::bit_cast<float>(kernels::tb_convert(bits, format, TB_FORMAT_FLOAT32))};
}

std::uint64_t bits_of(double value, DType type) {
  const Rounded rounded = round_to(value, type);
  if (std::isinf(rounded.value) && std::isfinite(value)) refuse(value, type);
  return rounded.bits;
}

template <std::integral Integer>
std::uint64_t bits_of(Integer value, DType type) {
  const bool is_signed = type.code == DType::Code::signed_integer;
  if (!is_signed && type.code != DType::Code::unsigned_integer && type != boolean) {
    const Rounded rounded = round_to(static_cast<double>(value), type);
    // A long double holds every 64-bit integer.
    if (static_cast<long double>(rounded.value) != static_cast<long double>(value)) {
      refuse(value, type);
    }
    return rounded.bits;
  }
  if (type.bits < 8 || type.bits > 64) refuse(value, type);
  const std::uint64_t most = type == boolean ? 1 : UINT64_MAX >> (64 - type.bits + is_signed);
  const std::int64_t least = is_signed ? -static_cast<std::int64_t>(most) - 1 : 0;
  if (std::cmp_less(value, least) || std::cmp_greater(value, most)) refuse(value, type);
  return static_cast<std::uint64_t>(value);
}

}  // namespace

std::uint64_t bits_of_number(const Argument::Number& number, DType type) {
  return std::visit([type](auto value) { return bits_of(value, type); }, number.value);
}

}  // namespace tensorbus

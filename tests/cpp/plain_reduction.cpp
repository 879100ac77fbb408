#include "plain_reduction.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

namespace test {
namespace {

using enum tb::ReduceOp;
using Code = tb::DType::Code;

// A format has a Value to compute with, and loads and stores elements of so many bytes.
template <class T>
struct Native {
  using Value = T;
  std::size_t bytes = sizeof(T);

  T load(const std::uint8_t* from) const {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
  void store(std::uint8_t* to, T value) const {
    if (std::isnan(value)) value = NAN;
    std::memcpy(to, &value, sizeof value);
  }
};

struct Integer {
  __extension__ using Value = __int128;
  std::size_t bytes;
  bool is_signed;

  Value load(const std::uint8_t* from) const {
    Value value = is_signed && from[bytes - 1] >= 128 ? -1 : 0;
    for (std::size_t at = bytes; at-- > 0;) value = value * 256 + from[at];
    return value;
  }
  void store(std::uint8_t* to, Value value) const { std::memcpy(to, &value, bytes); }
};

/// IEEE 754's infinities and NaNs; or only a NaN at each end; or only a NaN in place of -0.
enum Specials : std::uint8_t { ieee, fn, fnuz };

struct SmallFloat {
  using Value = float;
  tb::DType dtype;
  int mantissa;
  int bias;
  Specials specials = ieee;
  std::size_t bytes = dtype.bits / 8U;
  int sign = 1 << (dtype.bits - 1);
  /// The code after the largest finite one.
  int overflow = sign - (specials == ieee ? 1 << mantissa : specials == fn ? 1 : 0);
  int nan = overflow + (specials == ieee ? 1 << (mantissa - 1) : 0);

  float load(const std::uint8_t* from) const {
    int code = 0;
    std::memcpy(&code, from, bytes);
    if (code == nan || code % sign == nan || code % sign > overflow) return NAN;
    if (code % sign == overflow) return code >= sign ? -INFINITY : INFINITY;
    const int exponent = std::max((code % sign) >> mantissa, 1);
    const int steps = code % sign - ((exponent - 1) << mantissa);
    return std::ldexp(static_cast<float>(steps), exponent - bias - mantissa) *
           (code >= sign ? -1.0F : 1.0F);
  }
  void store(std::uint8_t* to, float value) const {
    int code = std::isnan(value) ? nan : std::isinf(value) ? overflow : nearest(std::abs(value));
    if (std::signbit(value) && !std::isnan(value) && (code != 0 || specials != fnuz)) code |= sign;
    std::memcpy(to, &code, bytes);
  }
  [[nodiscard]] int nearest(double magnitude) const {
    const int exponent = magnitude == 0 ? 1 : std::max(std::ilogb(magnitude) + bias, 1);
    const double steps = std::nearbyint(std::ldexp(magnitude, mantissa + bias - exponent));
    return std::min(((exponent - 1) << mantissa) + static_cast<int>(steps), overflow);
  }
};

const std::vector<SmallFloat> small_floats{{tb::float16, 10, 15},
                                           {tb::bfloat16, 7, 127},
                                           {tb::float8_e3m4, 4, 3},
                                           {tb::float8_e4m3, 3, 7},
                                           {tb::float8_e4m3fn, 3, 7, fn},
                                           {tb::float8_e5m2, 2, 15},
                                           {tb::float8_e4m3b11fnuz, 3, 11, fnuz},
                                           {tb::float8_e4m3fnuz, 3, 8, fnuz},
                                           {tb::float8_e5m2fnuz, 2, 16, fnuz}};

bool is_integer(tb::DType dtype) {
  return dtype.code == Code::signed_integer || dtype.code == Code::unsigned_integer ||
         dtype == tb::boolean;
}

/// For a complex dtype, the format is that of its parts.
template <class Body>
Bytes with_format(tb::DType dtype, Body body) {
  if (is_integer(dtype)) return body(Integer{dtype.bits / 8U, dtype.code == Code::signed_integer});
  if (dtype == tb::float32 || dtype == tb::complex64) return body(Native<float>{});
  if (dtype == tb::float64 || dtype == tb::complex128) return body(Native<double>{});
  return body(*std::ranges::find(small_floats, dtype, &SmallFloat::dtype));
}

/// -0 is below 0.
template <class T>
bool is_below(T left, T right) {
  if constexpr (std::is_floating_point_v<T>) {
    if (left == right) return std::signbit(left);
  }
  return left < right;
}

template <class T>
T combine(T left, tb::ReduceOp op, T right) {
  if constexpr (std::is_floating_point_v<T>) {
    if ((op == min || op == max) && std::isunordered(left, right)) return NAN;
  }
  if (op == sum || op == avg) return left + right;
  if (op == min) return is_below(right, left) ? right : left;
  if (op == max) return is_below(left, right) ? right : left;
  if (op == logical_and) return left != 0 && right != 0;
  if (op == logical_or) return left != 0 || right != 0;
  if (op == logical_xor) return (left != 0) != (right != 0);
  if constexpr (std::is_floating_point_v<T>) {
    return left * right;
  } else {
    if (op == prod) return static_cast<std::uint64_t>(left) * static_cast<std::uint64_t>(right);
    if (op == bitwise_and) return left & right;
    return op == bitwise_or ? left | right : left ^ right;
  }
}

template <class Format>
Bytes fold(const Format& format, const std::vector<ByteSpan>& sources, tb::ReduceOp op) {
  Bytes result(sources[0].size());
  for (std::size_t at = 0; at < result.size(); at += format.bytes) {
    auto value = format.load(&sources[0][at]);
    for (std::size_t rank = 1; rank < sources.size(); ++rank) {
      value = combine(value, op, format.load(&sources[rank][at]));
    }
    if (op == avg) value /= static_cast<typename Format::Value>(sources.size());
    if (op == logical_and || op == logical_or || op == logical_xor) value = value != 0;
    format.store(&result[at], value);
  }
  return result;
}

/// Unlike std::complex, it does not recover an infinity from two NaNs.
template <class T>
Bytes multiply_complex(const std::vector<ByteSpan>& sources) {
  const Native<T> part;
  Bytes result(sources[0].size());
  for (std::size_t at = 0; at < result.size(); at += 2 * part.bytes) {
    T real = part.load(&sources[0][at]);
    T imaginary = part.load(&sources[0][at + part.bytes]);
    for (const ByteSpan& source : std::span(sources).subspan(1)) {
      const T across = part.load(&source[at]);
      const T up = part.load(&source[at + part.bytes]);
      const T next_real = real * across - imaginary * up;
      imaginary = real * up + imaginary * across;
      real = next_real;
    }
    part.store(&result[at], real);
    part.store(&result[at + part.bytes], imaginary);
  }
  return result;
}

/// Any byte but 0 is true.
tb::ReduceOp for_booleans(tb::ReduceOp op) {
  if (op == sum || op == max || op == bitwise_or) return logical_or;
  if (op == prod || op == min || op == bitwise_and) return logical_and;
  return op == bitwise_xor ? logical_xor : op;
}

}  // namespace

std::vector<tb::DType> reducible_dtypes() {
  std::vector<tb::DType> dtypes{tb::boolean, tb::int8,      tb::int16,     tb::int32,  tb::int64,
                                tb::uint8,   tb::uint16,    tb::uint32,    tb::uint64, tb::float32,
                                tb::float64, tb::complex64, tb::complex128};
  for (const SmallFloat& format : small_floats) dtypes.push_back(format.dtype);
  return dtypes;
}

std::vector<tb::ReduceOp> reductions_of(tb::DType dtype) {
  if (dtype.code == Code::complex) return {sum, avg, prod};
  std::vector<tb::ReduceOp> ops{sum, prod, min, max, logical_and, logical_or, logical_xor};
  if (dtype != tb::boolean) ops.push_back(avg);
  if (is_integer(dtype)) ops.insert(ops.end(), {bitwise_and, bitwise_or, bitwise_xor});
  return ops;
}

Bytes random_operands(tb::DType dtype, std::size_t bytes) {
  return with_format(dtype, [&]<class Format>(const Format& format) {
    using Value = typename Format::Value;
    std::mt19937_64 random(bytes);
    Bytes operands(bytes);
    for (std::size_t at = 0; at + format.bytes <= bytes; at += format.bytes) {
      const auto bits = static_cast<std::int64_t>(random());
      auto value = static_cast<Value>(dtype == tb::boolean ? 1 : bits);
      if constexpr (std::is_floating_point_v<Value>) value *= Value{0x1p-63F};
      format.store(&operands[at], bits % 7 == 0 ? 0 : value);
    }
    return operands;
  });
}

Bytes reduce_plainly(const std::vector<ByteSpan>& sources, tb::DType dtype, tb::ReduceOp op) {
  if (dtype == tb::complex64 && op == prod) return multiply_complex<float>(sources);
  if (dtype == tb::complex128 && op == prod) return multiply_complex<double>(sources);
  if (dtype == tb::boolean) op = for_booleans(op);
  return with_format(dtype, [&](const auto& format) { return fold(format, sources, op); });
}

}  // namespace test

// Which fold serves each dtype and operation. A row is in the order of ReduceOp.
#pragma once

#include <bit>

#include "memory/vector_casts.hpp"

namespace tensorbus::vectors {
namespace {

using enum ReduceOp;

template <class Lane, ReduceOp Op, Lane Significant = static_cast<Lane>(-1), Lane One = 1>
constexpr Reducer logical = reduce<LogicalFold<Lane, Op>{Significant, One}, sizeof(Lane)>;

template <class Lane>
consteval Reducers integer_row() {
  using Bits = std::make_unsigned_t<Lane>;  // which wraps
  constexpr std::size_t bytes = sizeof(Lane);
  return {reduce<IntegerFold<Bits, sum>{}, bytes>,
          reduce<IntegerMean<Lane>{}, bytes>,
          reduce<IntegerFold<Bits, prod>{}, bytes>,
          reduce<IntegerFold<Lane, min>{}, bytes>,
          reduce<IntegerFold<Lane, max>{}, bytes>,
          logical<Bits, logical_and>,
          logical<Bits, logical_or>,
          logical<Bits, logical_xor>,
          reduce<IntegerFold<std::uint64_t, bitwise_and>{}, bytes>,
          reduce<IntegerFold<std::uint64_t, bitwise_or>{}, bytes>,
          reduce<IntegerFold<std::uint64_t, bitwise_xor>{}, bytes>};
}

consteval Reducers boolean_row() {
  const Reducer all = logical<std::uint8_t, logical_and>;
  const Reducer any = logical<std::uint8_t, logical_or>;
  const Reducer odd = logical<std::uint8_t, logical_xor>;
  return {any, nullptr, all, all, any, all, any, odd, all, any, odd};
}

template <auto Format, class Bits, Bits One, Bits Significant = static_cast<Bits>(-1) / 2>
consteval Reducers float_row() {
  using Kind = std::remove_const_t<decltype(Format)>;
  return {reduce<FloatFold<Kind, sum>{Format}, sizeof(Bits)>,
          reduce<FloatFold<Kind, avg>{Format}, sizeof(Bits)>,
          reduce<FloatFold<Kind, prod>{Format}, sizeof(Bits)>,
          reduce<FloatFold<Kind, min>{Format}, sizeof(Bits)>,
          reduce<FloatFold<Kind, max>{Format}, sizeof(Bits)>,
          logical<Bits, logical_and, Significant, One>,
          logical<Bits, logical_or, Significant, One>,
          logical<Bits, logical_xor, Significant, One>};
}

template <int MantissaBits, int Bias, int Overflow, int Nan>
consteval Reducers float8_row() {
  constexpr SmallFloat<8> format{MantissaBits, Bias, Overflow, Nan};
  return float_row<format, std::uint8_t, Bias << MantissaBits,
                   format.has_negative_zero() ? 0x7F : 0xFF>();
}

template <class Lane>
consteval Reducers complex_row() {
  return {reduce<FloatFold<Native<Lane>, sum>{}, 2 * sizeof(Lane)>,
          reduce<FloatFold<Native<Lane>, avg>{}, 2 * sizeof(Lane)>,
          reduce<ComplexProduct<Lane>{}, 2 * sizeof(Lane)>};
}

consteval VectorSet make_set() {
  VectorSet set{.reducers = {},
                .copy_backwards = copy_backwards,
                .narrow_to_bfloat16 = narrow<to_bfloat16>,
                .narrow_to_float16 = narrow_to_float16};
  const auto row = [&](DType dtype) -> Reducers& {
    return set.reducers[static_cast<std::size_t>(dtype.code)][size_class(dtype)];
  };
  row(boolean) = boolean_row();
  row(int8) = integer_row<std::int8_t>();
  row(int16) = integer_row<std::int16_t>();
  row(int32) = integer_row<std::int32_t>();
  row(int64) = integer_row<std::int64_t>();
  row(uint8) = integer_row<std::uint8_t>();
  row(uint16) = integer_row<std::uint16_t>();
  row(uint32) = integer_row<std::uint32_t>();
  row(uint64) = integer_row<std::uint64_t>();
  row(bfloat16) = float_row<BrainFloat{}, std::uint16_t, 0x3F80>();
  row(float16) = float_row<HalfFloat{}, std::uint16_t, 0x3C00>();
  row(float32) = float_row<Native<float>{}, std::uint32_t, std::bit_cast<std::uint32_t>(1.0F)>();
  row(float64) = float_row<Native<double>{}, std::uint64_t, std::bit_cast<std::uint64_t>(1.0)>();
  row(complex64) = complex_row<float>();
  row(complex128) = complex_row<double>();
  row(float8_e3m4) = float8_row<4, 3, 0x70, 0x78>();
  row(float8_e4m3) = float8_row<3, 7, 0x78, 0x7C>();
  row(float8_e4m3b11fnuz) = float8_row<3, 11, 0x80, 0x80>();
  row(float8_e4m3fn) = float8_row<3, 7, 0x7F, 0x7F>();
  row(float8_e4m3fnuz) = float8_row<3, 8, 0x80, 0x80>();
  row(float8_e5m2) = float8_row<2, 15, 0x7C, 0x7E>();
  row(float8_e5m2fnuz) = float8_row<2, 16, 0x80, 0x80>();
  return set;
}

}  // namespace
}  // namespace tensorbus::vectors

// Floating-point formats. Each widens a vector of its elements into `parts` vectors to compute
// with, and narrows those again, rounding to nearest even.
#pragma once

#include "memory/vector_registers.hpp"

namespace tensorbus::vectors {
namespace {

template <class Part, std::size_t Count>
struct Parts {
  Part part[Count];
};

/// Which NaN an operation gives depends on the processor and on the order of its operands.
template <class Values>
Values with_one_nan(Values values) {
  // NOLINTNEXTLINE(misc-redundant-expression)
  return values == values ? values : Values{} + __builtin_nanf("");
}

template <class Lane>
struct Native {
  using Scalar = Lane;
  static constexpr std::size_t parts = 1;
  using Wide = Parts<Vector<Lane>, parts>;

  static Wide widen(Raw raw) { return {as<Vector<Lane>>(raw)}; }
  static Raw narrow(Wide wide) { return as<Raw>(with_one_nan(wide.part[0])); }
};

struct BrainFloat {
  using Scalar = float;
  static constexpr std::size_t parts = 2;
  using Wide = Parts<Floats, parts>;
  using Bits = Vector<std::uint32_t>;

  static Wide widen(Raw raw) {
    return {as<Floats>(as<Bits>(raw) << 16), as<Floats>(as<Bits>(raw) & 0xFFFF0000)};
  }
  static Raw narrow(Wide wide) {
    return as<Raw>(rounded(wide.part[0]) >> 16 | (rounded(wide.part[1]) & 0xFFFF0000));
  }
  static Bits rounded(Floats values) {
    const auto bits = as<Bits>(with_one_nan(values));
    return bits + 0x7FFF + (bits >> 16 & 1);
  }
};

/// A signed format with fewer exponent bits than float32.
template <int Bits>
struct SmallFloat {
  using Scalar = float;
  static constexpr std::size_t parts = 32 / Bits;
  using Wide = Parts<Floats, parts>;
  static constexpr int sign_bit = 1 << (Bits - 1);

  int mantissa_bits;
  int bias;
  /// The code after the largest finite one: infinity if the format has it, else `nan`.
  int overflow;
  int nan;

  /// The others use that code for their NaN.
  [[nodiscard]] constexpr bool has_negative_zero() const { return nan != sign_bit; }

  [[nodiscard, gnu::always_inline]] Wide widen(Raw raw) const {
    Wide wide;
    for (std::size_t index = 0; index < parts; ++index) {
      wide.part[index] = decode(as<Words>(raw) >> static_cast<int>(index * Bits));
    }
    return wide;
  }

  [[nodiscard, gnu::always_inline]] Raw narrow(Wide wide) const {
    Raw raw{};
    for (std::size_t index = 0; index < parts; ++index) {
      raw |= as<Raw>(encode(wide.part[index])) << (index * Bits);
    }
    return raw;
  }

 private:
  static constexpr int infinity = 0x7F800000;

  /// As a float32's bits.
  static Words power_of_two(int exponent) { return Words{} + ((127 + exponent) << 23); }

  [[nodiscard]] Floats decode(Words word) const {
    const Words code = word & (2 * sign_bit - 1);
    const Words magnitude = word & (sign_bit - 1);
    const Words normal = (magnitude << (23 - mantissa_bits)) + power_of_two(-bias);
    const Floats subnormal = as<Floats>(normal + (1 << 23)) - as<Floats>(power_of_two(1 - bias));
    Words bits = magnitude < (1 << mantissa_bits) ? as<Words>(subnormal) : normal;
    bits = magnitude == overflow ? Words{} + infinity : bits;
    bits |= (magnitude > overflow) | (magnitude == nan) | (code == nan);
    return as<Floats>(as<Raw>(bits) | as<Raw>(code & sign_bit) << (32 - Bits));
  }

  [[nodiscard]] Words encode(Floats value) const {
    const int dropped = 23 - mantissa_bits;
    const Words magnitude = as<Words>(value) & 0x7FFFFFFF;
    const Words half = (magnitude >> dropped & 1) + ((1 << (dropped - 1)) - 1);
    const Words normal = (magnitude - power_of_two(-bias) + half) >> dropped;
    // This number's last place is the format's smallest step, so adding it rounds.
    const Words anchor = power_of_two(1 - bias + dropped);
    const Words subnormal = as<Words>(as<Floats>(magnitude) + as<Floats>(anchor)) - anchor;
    Words code = magnitude < power_of_two(1 - bias) ? subnormal : normal;
    code = code < overflow ? code : Words{} + overflow;
    const Words signed_codes = code > (has_negative_zero() ? -1 : 0);
    code |= as<Words>(value) >> 31 & signed_codes & sign_bit;
    return magnitude > infinity ? Words{} + nan : code;
  }
};

#ifdef __AVX2__
struct HalfFloat {
  using Scalar = float;
  static constexpr std::size_t parts = 2;
  using Wide = Parts<Floats, parts>;

#ifdef __AVX512F__
  static Wide widen(Raw raw) {
    return {_mm512_cvtph_ps(_mm512_castsi512_si256(as<__m512i>(raw))),
            _mm512_cvtph_ps(_mm512_extracti64x4_epi64(as<__m512i>(raw), 1))};
  }
  static Raw join(Floats first, Floats second) {
    const __m256i low = _mm512_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT);
    const __m256i high = _mm512_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT);
    return as<Raw>(_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1));
  }
#else
  static Wide widen(Raw raw) {
    return {_mm256_cvtph_ps(_mm256_castsi256_si128(as<__m256i>(raw))),
            _mm256_cvtph_ps(_mm256_extracti128_si256(as<__m256i>(raw), 1))};
  }
  static Raw join(Floats first, Floats second) {
    const __m128i low = _mm256_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT);
    const __m128i high = _mm256_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT);
    return as<Raw>(_mm256_set_m128i(high, low));
  }
#endif
  static Raw narrow(Wide wide) {
    return join(with_one_nan(wide.part[0]), with_one_nan(wide.part[1]));
  }
};
#else
struct HalfFloat : SmallFloat<16> {
  constexpr HalfFloat() : SmallFloat{10, 15, 0x7C00, 0x7E00} {}
};
#endif

}  // namespace
}  // namespace tensorbus::vectors

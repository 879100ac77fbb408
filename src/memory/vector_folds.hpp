// The operations. A fold `read`s each source's vector, `combine`s them from first to last, and
// turns the outcome into elements with `finish`. It `rounds` if the floating-point mode matters.
#pragma once

#include <tensorbus/reduce_op.hpp>
#include <type_traits>
#include <utility>

#include "memory/vector_floats.hpp"

namespace tensorbus::vectors {
namespace {

template <ReduceOp Op, class Values>
Values apply(Values left, Values right) {
  using enum ReduceOp;
  if constexpr (Op == sum || Op == avg) return left + right;
  if constexpr (Op == prod) return left * right;
  if constexpr (Op == min) return left < right ? left : right;
  if constexpr (Op == max) return left > right ? left : right;
  if constexpr (Op == logical_and || Op == bitwise_and) return left & right;
  if constexpr (Op == logical_or || Op == bitwise_or) return left | right;
  if constexpr (Op == logical_xor || Op == bitwise_xor) return left ^ right;
}

template <class Lane, ReduceOp Op>
struct IntegerFold {
  static constexpr bool rounds = false;
  using Values = Vector<Lane>;

  static Values read(Raw raw) { return as<Values>(raw); }
  static Values combine(Values left, Values right) { return apply<Op>(left, right); }
  static Raw finish(Values values, std::size_t /*sources*/) { return as<Raw>(values); }
};

template <class Lane, ReduceOp Op>
struct LogicalFold {
  static constexpr bool rounds = false;
  using Values = Vector<Lane>;

  /// The bits that make an element true.
  Lane significant;
  Lane one;

  [[nodiscard]] Values read(Raw raw) const {
    return as<Values>((as<Values>(raw) & significant) != 0);
  }
  static Values combine(Values left, Values right) { return apply<Op>(left, right); }
  [[nodiscard]] Raw finish(Values values, std::size_t /*sources*/) const {
    return as<Raw>(values & one);
  }
};

/// Sums digits of up to 32 bits in lanes of 64, and divides as on paper. A signed element is first
/// raised by half its range, which raises the mean by as much.
template <class Lane>
struct IntegerMean {
  static constexpr bool rounds = true;
  static constexpr std::size_t bits = 8 * sizeof(Lane);
  static constexpr std::size_t digit_bits = bits < 32 ? bits : 32;
  static constexpr std::size_t digits = 64 / digit_bits;
  using Sums = Parts<Raw, digits>;
  struct Division {
    Raw quotient;
    Raw remainder;
  };

  static Raw sign_bits() {
    return as<Raw>(Vector<Lane>{} +
                   static_cast<Lane>(std::uint64_t{std::is_signed_v<Lane>} << (bits - 1)));
  }

  static Sums read(Raw raw) {
    Sums sums;
    for (std::size_t index = 0; index < digits; ++index) {
      sums.part[index] = (raw ^ sign_bits()) >> (index * digit_bits) & ((1UL << digit_bits) - 1);
    }
    return sums;
  }

  static Sums combine(Sums left, Sums right) {
    for (std::size_t index = 0; index < digits; ++index) left.part[index] += right.part[index];
    return left;
  }

  [[gnu::always_inline]] static Raw finish(Sums sums, std::size_t sources) {
    Raw floors{};
    Raw inexact{};
    Raw carried{};
    for (std::size_t index = digits; index-- > 0;) {
      const auto [quotient, remainder] = divide(sums.part[index] + carried, sources);
      floors += quotient << (index * digit_bits);
      if (index * digit_bits % bits != 0) {
        carried = remainder << digit_bits;
      } else {
        inexact |= (-remainder >> 63) << (index * digit_bits);
      }
    }
    const Raw negative = (~floors & sign_bits()) >> (bits - 1);
    return (floors + (negative & inexact)) ^ sign_bits();
  }

  /// Exact for quotients below 2^33 and divisors up to 2^16: the product then errs by less than
  /// the 1 / (2 * divisor) that it lies from a tie.
  static Division divide(Raw dividend, std::size_t sources) {
    const Doubles anchor = Doubles{} + 0x1.8p52;  // its last place is 1
    const auto divisor = static_cast<double>(static_cast<std::int64_t>(sources));
    const Doubles whole = as<Doubles>(dividend + as<Raw>(anchor)) - anchor;
    const Doubles quotient = (whole - (divisor - 1) / 2) * (1 / divisor) + anchor;
    const Doubles remainder = whole - (quotient - anchor) * divisor + anchor;
    return {as<Raw>(quotient) - as<Raw>(anchor), as<Raw>(remainder) - as<Raw>(anchor)};
  }
};

template <class Format, ReduceOp Op>
struct FloatFold {
  static constexpr bool rounds = true;
  using Wide = typename Format::Wide;
  using Scalar = typename Format::Scalar;

  Format format;

  [[nodiscard, gnu::always_inline]] Wide read(Raw raw) const { return format.widen(raw); }

  static Wide combine(Wide left, Wide right) {
    for (std::size_t index = 0; index < Format::parts; ++index) {
      auto& part = left.part[index];
      if constexpr (Op == ReduceOp::min) {
        part = least(part, right.part[index]);
      } else if constexpr (Op == ReduceOp::max) {
        part = -least(-part, -right.part[index]);
      } else {
        part = apply<Op>(part, right.part[index]);
      }
    }
    return left;
  }

  [[nodiscard, gnu::always_inline]] Raw finish(Wide wide, std::size_t sources) const {
    if constexpr (Op == ReduceOp::avg) {
      for (auto& part : wide.part) part /= static_cast<Scalar>(static_cast<std::int64_t>(sources));
    }
    return format.narrow(wide);
  }

  /// The two orders differ only for zeros and NaNs, whose union is then -0 or a NaN.
  static Vector<Scalar> least(Vector<Scalar> one, Vector<Scalar> other) {
    return as<Vector<Scalar>>(as<Raw>(apply<ReduceOp::min>(one, other)) |
                              as<Raw>(apply<ReduceOp::min>(other, one)));
  }
};

template <class Lane>
struct ComplexProduct {
  static constexpr bool rounds = true;
  using Values = Vector<Lane>;

  static Values read(Raw raw) { return as<Values>(raw); }
  static Values combine(Values left, Values right) {
    return multiply(left, right, std::make_index_sequence<width / sizeof(Lane)>());
  }
  static Raw finish(Values values, std::size_t /*sources*/) {
    return as<Raw>(with_one_nan(values));
  }

  template <std::size_t... Index>
  static Values multiply(Values left, Values right, std::index_sequence<Index...> /*lanes*/) {
    const Values by_real = left * __builtin_shufflevector(right, right, (Index & ~1U)...);
    const Values by_imaginary = __builtin_shufflevector(left, left, (Index ^ 1U)...) *
                                __builtin_shufflevector(right, right, (Index | 1U)...);
    return by_real + by_imaginary * Values{(Index % 2 == 0 ? Lane{-1} : Lane{1})...};
  }
};

}  // namespace
}  // namespace tensorbus::vectors

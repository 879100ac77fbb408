// The types that can be reduced, and how. The results have the host's bits.
#pragma once

#include <tensorbus/device/detail/primitives.cuh>

// The 16-bit floats of CUDA, HIP and the kernel dialect, whose headers need not be included.
struct __half;
struct __nv_bfloat16;
struct __hip_bfloat16;
struct hip_bfloat16;
struct tb_f16;
struct tb_bf16;

namespace tensorbus::gpu {

/// As the host's tensorbus::ReduceOp, number for number.
enum class ReduceOp : unsigned char {
  sum,
  avg,
  prod,
  min,
  max,
  logical_and,
  logical_or,
  logical_xor,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
};

namespace detail {

enum class Kind : u32 { other, signed_integer, unsigned_integer, ieee_float, brain_float };

/// An element is Stored in memory, and computed with as a Value.
template <class T>
struct Number {
  static constexpr Kind kind = Kind::other;
};

template <class T>
struct Integer {
  static constexpr Kind kind = T(-1) < T(1) ? Kind::signed_integer : Kind::unsigned_integer;
  using Stored = T;
  using Value = T;
  static TB_DEVICE T widen(T stored) { return stored; }
  static TB_DEVICE T narrow(T value) { return value; }
};

/// A NaN that is stored loses its sign and payload, here and below.
template <class T, class Bits, Bits nan>
struct Float {
  static constexpr Kind kind = Kind::ieee_float;
  using Stored = T;
  using Value = T;
  static TB_DEVICE T widen(T stored) { return stored; }
  static TB_DEVICE T narrow(T value) { return value == value ? value : same_bits<T>(nan); }
};

struct Half {
  static constexpr Kind kind = Kind::ieee_float;
  using Stored = u16;
  using Value = float;
  static TB_DEVICE float widen(u16 stored) { return widen_half(stored); }
  static TB_DEVICE u16 narrow(float value) { return value == value ? narrow_half(value) : 0x7e00; }
};

struct BrainFloat {
  static constexpr Kind kind = Kind::brain_float;
  using Stored = u16;
  using Value = float;
  static TB_DEVICE float widen(u16 stored) { return same_bits<float>(u32{stored} << 16U); }
  static TB_DEVICE u16 narrow(float value) {
    const u32 bits = same_bits<u32>(value);
    const u32 rounded_to_even = (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
    return static_cast<u16>(value == value ? rounded_to_even : 0x7fc0U);
  }
};

// clang-format off
template <> struct Number<char> : Integer<char> {};
template <> struct Number<signed char> : Integer<signed char> {};
template <> struct Number<short> : Integer<short> {};
template <> struct Number<int> : Integer<int> {};
template <> struct Number<long> : Integer<long> {};
template <> struct Number<long long> : Integer<long long> {};
template <> struct Number<unsigned char> : Integer<unsigned char> {};
template <> struct Number<u16> : Integer<u16> {};
template <> struct Number<u32> : Integer<u32> {};
template <> struct Number<unsigned long> : Integer<unsigned long> {};
template <> struct Number<u64> : Integer<u64> {};
template <> struct Number<float> : Float<float, u32, 0x7fc00000U> {};
template <> struct Number<double> : Float<double, u64, 0x7ff8000000000000ULL> {};
template <> struct Number<__half> : Half {};
template <> struct Number<tb_f16> : Half {};
template <> struct Number<__nv_bfloat16> : BrainFloat {};
template <> struct Number<__hip_bfloat16> : BrainFloat {};
template <> struct Number<hip_bfloat16> : BrainFloat {};
template <> struct Number<tb_bf16> : BrainFloat {};

template <u64 bytes> struct Word { static_assert(bytes == 0, "atomics and signals have 32 or 64 bits"); };
template <> struct Word<4> { using Type = u32; };
template <> struct Word<8> { using Type = u64; };
template <class T> using WordOf = typename Word<sizeof(T)>::Type;

/// Keeps a parameter out of deduction, so that its argument converts.
template <class T> struct Identity { using Type = T; };
template <class T> using Same = typename Identity<T>::Type;
// clang-format on

template <class T>
inline constexpr bool is_float = Number<T>::kind >= Kind::ieee_float;
template <class T>
inline constexpr bool is_integer = Number<T>::kind != Kind::other && !is_float<T>;
template <class T>
inline constexpr u32 type_code = static_cast<u32>(Number<T>::kind) + 8 * u32{sizeof(T)};

TB_DEVICE bool is_logical(ReduceOp op) {
  return op >= ReduceOp::logical_and && op <= ReduceOp::logical_xor;
}

/// A NaN wins, and -0 is less than +0.
template <class T>
TB_DEVICE T bound(bool least, T left, T right) {
  if constexpr (is_float<T>) {
    const auto one = same_bits<WordOf<T>>(left);
    const auto other = same_bits<WordOf<T>>(right);
    if (left == right) return same_bits<T>(least ? one | other : one & other);
    if (left != left) return left;
  }
  return (least ? left < right : left > right) ? left : right;
}

/// Integers wrap.
template <class T>
TB_DEVICE T combine(ReduceOp op, T left, T right) {
  if (op == ReduceOp::min || op == ReduceOp::max) return bound(op == ReduceOp::min, left, right);
  if (op == ReduceOp::logical_and) return static_cast<T>(left != 0 && right != 0);
  if (op == ReduceOp::logical_or) return static_cast<T>(left != 0 || right != 0);
  if (op == ReduceOp::logical_xor) return static_cast<T>((left != 0) != (right != 0));
  if constexpr (is_float<T>) {
    return op == ReduceOp::prod ? left * right : left + right;
  } else {
    const auto one = static_cast<u64>(left);
    const auto other = static_cast<u64>(right);
    if (op == ReduceOp::bitwise_and) return static_cast<T>(one & other);
    if (op == ReduceOp::bitwise_or) return static_cast<T>(one | other);
    if (op == ReduceOp::bitwise_xor) return static_cast<T>(one ^ other);
    return static_cast<T>(op == ReduceOp::prod ? one * other : one + other);
  }
}

template <class T>
TB_DEVICE T conclude(ReduceOp op, T folded, int ranks) {
  if constexpr (is_float<T>) {
    if (op == ReduceOp::avg) return folded / static_cast<T>(ranks);
  }
  return is_logical(op) ? static_cast<T>(folded != 0) : folded;
}

}  // namespace detail
}  // namespace tensorbus::gpu

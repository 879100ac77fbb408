// What the checks of kernels share. Numbers travel as their bits, each in a word of 64, and the
// arithmetic here owes nothing to the library's own.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "conform/rig.hpp"

namespace tensorbus::conformance {

// The build embeds these from kernels/conform.
extern const char* const launching_source;
extern const char* const numbers_source;

inline constexpr std::uint64_t unwritten = 0xdeadbeefdeadbeef;

struct NumberType {
  std::string_view name;
  int bits;
  bool is_signed;
  /// Zero for an integer.
  int fraction_bits = 0;

  [[nodiscard]] bool is_float() const noexcept { return fraction_bits > 0; }
  [[nodiscard]] std::uint64_t wrap(std::uint64_t word) const noexcept;
  [[nodiscard]] bool less(std::uint64_t left, std::uint64_t right) const;
  [[nodiscard]] bool is_nan(std::uint64_t word) const;

  // For floats.
  [[nodiscard]] double decode(std::uint64_t word) const;
  /// Rounds to nearest even.
  [[nodiscard]] std::uint64_t encode(double value) const;
  /// How many floats apart. Two NaNs are no distance apart, and nor are the two zeros.
  [[nodiscard]] std::uint64_t distance(std::uint64_t left, std::uint64_t right) const;
  [[nodiscard]] std::string show(std::uint64_t word) const;
};

inline constexpr NumberType i32{"i32", 32, true}, u32{"u32", 32, false};
inline constexpr NumberType i64{"i64", 64, true}, u64{"u64", 64, false};
inline constexpr NumberType f16{"f16", 16, true, 10}, bf16{"bf16", 16, true, 7};
inline constexpr NumberType f32{"f32", 32, true, 23}, f64{"f64", 64, true, 52};

/// The kernel FAMILY_TYPE of numbers_source. It is absent, and the rig has a note of that, if the
/// device has declared that it lacks the type.
[[nodiscard]] std::optional<Kernel> kernel_for(Rig& rig, std::string_view family,
                                               const NumberType& type);

/// The nearest that the kernel can be launched with.
[[nodiscard]] Dim3 fit_grid(const Kernel& kernel, Dim3 wanted);
[[nodiscard]] Dim3 fit_block(const Kernel& kernel, Dim3 wanted);
[[nodiscard]] std::uint64_t count_of(Dim3 size);
[[nodiscard]] std::string show(Dim3 size);

}  // namespace tensorbus::conformance

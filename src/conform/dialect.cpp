#include "conform/dialect.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tensorbus::conformance {
namespace {

constexpr std::uint64_t bit(int position) { return std::uint64_t{1} << position; }

std::uint64_t sign_of(const NumberType& type) { return bit(type.bits - 1); }
std::uint64_t infinity_of(const NumberType& type) {
  return sign_of(type) - bit(type.fraction_bits);
}

/// That of the least normal number.
int least_exponent(const NumberType& type) {
  return 2 - (1 << (type.bits - type.fraction_bits - 2));
}

}  // namespace

std::uint64_t NumberType::wrap(std::uint64_t word) const noexcept {
  return bits == 64 ? word : word % bit(bits);
}

bool NumberType::less(std::uint64_t left, std::uint64_t right) const {
  if (is_float()) return decode(left) < decode(right);
  const std::uint64_t bias = is_signed ? sign_of(*this) : 0;
  return (left ^ bias) < (right ^ bias);
}

bool NumberType::is_nan(std::uint64_t word) const {
  return is_float() && word % sign_of(*this) > infinity_of(*this);
}

double NumberType::decode(std::uint64_t word) const {
  if (is_nan(word)) return std::numeric_limits<double>::quiet_NaN();
  const double sign = (word & sign_of(*this)) != 0 ? -1 : 1;
  const std::uint64_t magnitude = word % sign_of(*this);
  if (magnitude == infinity_of(*this)) return sign * std::numeric_limits<double>::infinity();
  const std::uint64_t steps = std::max<std::uint64_t>(magnitude >> fraction_bits, 1) - 1;
  return sign * std::ldexp(static_cast<double>(magnitude - (steps << fraction_bits)),
                           least_exponent(*this) + static_cast<int>(steps) - fraction_bits);
}

std::uint64_t NumberType::encode(double value) const {
  if (std::isnan(value)) return infinity_of(*this) | bit(fraction_bits - 1);
  const std::uint64_t sign = std::signbit(value) ? sign_of(*this) : 0;
  if (std::isinf(value)) return sign | infinity_of(*this);
  const int exponent = std::max(std::ilogb(value), least_exponent(*this));
  const double units = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
  const auto steps = static_cast<std::uint64_t>(exponent - least_exponent(*this));
  return sign |
         std::min((steps << fraction_bits) + static_cast<std::uint64_t>(units), infinity_of(*this));
}

std::uint64_t NumberType::distance(std::uint64_t left, std::uint64_t right) const {
  if (is_nan(left) || is_nan(right)) return is_nan(left) && is_nan(right) ? 0 : unwritten;
  const auto place = [this](std::uint64_t word) {
    return is_float() && word >= sign_of(*this) ? bit(63) - (word - sign_of(*this))
                                                : bit(63) + word;
  };
  return std::max(place(left), place(right)) - std::min(place(left), place(right));
}

std::string NumberType::show(std::uint64_t word) const {
  return is_float() ? text("{}", decode(word)) : text("{:#x}", word);
}

std::optional<Kernel> kernel_for(Rig& rig, std::string_view family, const NumberType& type) try {
  return rig.session().module(numbers_source).kernel(text("{}_{}", family, type.name));
} catch (const NotFound&) {
  if (type.bits < 64) throw;
  rig.note("some 64-bit types are not offered");
  return std::nullopt;
}

Dim3 fit_grid(const Kernel& kernel, Dim3 wanted) {
  const auto& most = kernel.device().properties().max_grid;
  return {std::min<std::int64_t>(wanted.x, most[0]), std::min<std::int64_t>(wanted.y, most[1]),
          std::min<std::int64_t>(wanted.z, most[2])};
}

Dim3 fit_block(const Kernel& kernel, Dim3 wanted) {
  const auto& most = kernel.device().properties().max_block;
  const std::int64_t threads = kernel.max_threads_per_block();
  const auto x = std::min<std::int64_t>({wanted.x, most[0], threads});
  const auto y = std::min<std::int64_t>({wanted.y, most[1], threads / x});
  return {x, y, std::min<std::int64_t>({wanted.z, most[2], threads / x / y})};
}

std::uint64_t count_of(Dim3 size) { return static_cast<std::uint64_t>(size.x * size.y * size.z); }

std::string show(Dim3 size) { return show_list(std::array{size.x, size.y, size.z}); }

}  // namespace tensorbus::conformance

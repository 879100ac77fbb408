#include "memory/identity_element.hpp"

#include <cmath>

#include "memory/vectors.hpp"

namespace tensorbus {
namespace {

bool has_negative_zero(DType dtype) noexcept {
  using enum DType::Code;
  switch (dtype.code) {
    case signed_integer:
    case unsigned_integer:
    case boolean:
    case float8_e4m3b11fnuz:
    case float8_e4m3fnuz:
    case float8_e5m2fnuz: return false;
    default: return true;
  }
}

std::vector<std::byte> real_element_of(double fill, DType dtype) {
  const Reducer to_truth = reducer_for(dtype, ReduceOp::logical_or);
  std::vector<std::byte> element(static_cast<std::size_t>(dtype.element_bits() / 8));
  if (std::signbit(fill) && has_negative_zero(dtype)) element.back() = std::byte{0x80};
  if (fill == 0) return element;
  // A logical reduction turns any number but zero into the dtype's own 1.
  element.back() = std::byte{1};
  std::byte* const place = element.data();
  to_truth({{&place, 1}, {&place, 1}, 1});
  return element;
}

}  // namespace

std::vector<std::byte> element_of(double fill, DType dtype) {
  if (dtype.code != DType::Code::complex) return real_element_of(fill, dtype);
  const DType part = dtype == complex64 ? float32 : float64;
  std::vector<std::byte> element = real_element_of(fill, part);
  const std::vector<std::byte> imaginary = real_element_of(fill == 0 ? fill : 0.0, part);
  element.insert(element.end(), imaginary.begin(), imaginary.end());
  return element;
}

}  // namespace tensorbus

#include "shape/dtype.hpp"

#include <array>
#include <charconv>

#include "base/error.hpp"

namespace tensorbus {
namespace {

struct Family {
  std::string_view name;
  /// 0 if the width is free, and then it ends the name.
  std::uint8_t bits;
};

/// By DLPack's type code.
constexpr std::array<Family, 18> families{{
    {"int", 0},
    {"uint", 0},
    {"float", 0},
    {"opaque", 0},
    {"bfloat16", 16},
    {"complex", 0},
    {"bool", 8},
    {"float8_e3m4", 8},
    {"float8_e4m3", 8},
    {"float8_e4m3b11fnuz", 8},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"float8_e8m0fnu", 8},
    {"float6_e2m3fn", 6},
    {"float6_e3m2fn", 6},
    {"float4_e2m1fn", 4},
}};

bool is_valid(DType dtype) noexcept {
  const auto code = static_cast<std::size_t>(dtype.code);
  if (code >= families.size() || dtype.lanes == 0 || (dtype.padded && dtype.bits >= 8))
    return false;
  if (const std::uint8_t bits = families[code].bits; bits != 0) return dtype.bits == bits;
  const bool real = dtype.code == DType::Code::floating;
  const int narrowest = dtype.code == DType::Code::complex ? 32 : real ? 16 : 1;
  return dtype.bits >= narrowest && (dtype.bits & (dtype.bits - 1)) == 0;
}

template <class Integer>
bool read_number(std::string_view digits, Integer& value) noexcept {
  const auto result = std::from_chars(digits.begin(), digits.end(), value);
  return result.ec == std::errc{} && result.ptr == digits.end();
}

}  // namespace

void check_dtype(DType dtype) {
  if (is_valid(dtype)) return;
  fail<InvalidArgument>("DLPack has no type with code {}, {} bits and {} lanes{}",
                        static_cast<int>(dtype.code), dtype.bits, dtype.lanes,
                        dtype.padded ? ", padded" : "");
}

DType DType::parse(std::string_view name) {
  constexpr std::string_view padded_suffix = "_padded";
  DType dtype;
  std::string_view rest = name;
  dtype.padded = rest.ends_with(padded_suffix);
  if (dtype.padded) rest.remove_suffix(padded_suffix.size());
  const std::size_t lanes = rest.rfind("_x");
  if (lanes != std::string_view::npos && read_number(rest.substr(lanes + 2), dtype.lanes)) {
    rest = rest.substr(0, lanes);
  }
  for (std::size_t code = 0; code < families.size(); ++code) {
    const Family& family = families[code];
    if (!rest.starts_with(family.name)) continue;
    dtype.code = static_cast<Code>(code);
    dtype.bits = family.bits;
    const std::string_view width = rest.substr(family.name.size());
    const bool whole = family.bits == 0 ? read_number(width, dtype.bits) : width.empty();
    if (whole && is_valid(dtype)) return dtype;
  }
  fail<InvalidArgument>(
      "unknown dtype {}; use a name such as float32, bfloat16, int64, bool or "
      "float8_e4m3fn",
      quote(name));
}

std::string DType::name() const {
  check_dtype(*this);
  const Family& family = families.at(static_cast<std::size_t>(code));
  std::string result(family.name);
  if (family.bits == 0) result += std::to_string(bits);
  if (lanes != 1) result += "_x" + std::to_string(lanes);
  return padded ? result + "_padded" : result;
}

}  // namespace tensorbus

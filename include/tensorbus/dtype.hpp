#pragma once

#include <complex>
#include <cstdint>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <type_traits>

namespace tensorbus {

/// An element type, as DLPack describes it.
struct TB_API DType {
  /// DLPack's type codes.
  enum class Code : std::uint8_t {
    signed_integer = 0,
    unsigned_integer = 1,
    floating = 2,
    opaque = 3,
    bfloat = 4,
    complex = 5,
    boolean = 6,
    float8_e3m4 = 7,
    float8_e4m3 = 8,
    float8_e4m3b11fnuz = 9,
    float8_e4m3fn = 10,
    float8_e4m3fnuz = 11,
    float8_e5m2 = 12,
    float8_e5m2fnuz = 13,
    float8_e8m0fnu = 14,
    float6_e2m3fn = 15,
    float6_e3m2fn = 16,
    float4_e2m1fn = 17,
  };

  Code code = Code::floating;
  std::uint8_t bits = 32;
  /// An element is a vector of this many values.
  std::uint16_t lanes = 1;
  /// Values of under eight bits are packed, lowest bits first, unless each is padded to a byte.
  bool padded = false;

  /// Reads a name such as "bfloat16", "float4_e2m1fn_x2" or "int4_padded".
  [[nodiscard]] static DType parse(std::string_view name);
  [[nodiscard]] std::string name() const;

  /// The room that one element takes.
  [[nodiscard]] constexpr std::int64_t element_bits() const noexcept {
    return std::int64_t{padded ? 8 : bits} * lanes;
  }

  friend constexpr bool operator==(const DType&, const DType&) = default;
};

inline constexpr DType boolean{DType::Code::boolean, 8};
inline constexpr DType int8{DType::Code::signed_integer, 8};
inline constexpr DType int16{DType::Code::signed_integer, 16};
inline constexpr DType int32{DType::Code::signed_integer, 32};
inline constexpr DType int64{DType::Code::signed_integer, 64};
inline constexpr DType uint8{DType::Code::unsigned_integer, 8};
inline constexpr DType uint16{DType::Code::unsigned_integer, 16};
inline constexpr DType uint32{DType::Code::unsigned_integer, 32};
inline constexpr DType uint64{DType::Code::unsigned_integer, 64};
inline constexpr DType float16{DType::Code::floating, 16};
inline constexpr DType float32{DType::Code::floating, 32};
inline constexpr DType float64{DType::Code::floating, 64};
inline constexpr DType bfloat16{DType::Code::bfloat, 16};
inline constexpr DType complex64{DType::Code::complex, 64};
inline constexpr DType complex128{DType::Code::complex, 128};
inline constexpr DType float8_e3m4{DType::Code::float8_e3m4, 8};
inline constexpr DType float8_e4m3{DType::Code::float8_e4m3, 8};
inline constexpr DType float8_e4m3b11fnuz{DType::Code::float8_e4m3b11fnuz, 8};
inline constexpr DType float8_e4m3fn{DType::Code::float8_e4m3fn, 8};
inline constexpr DType float8_e4m3fnuz{DType::Code::float8_e4m3fnuz, 8};
inline constexpr DType float8_e5m2{DType::Code::float8_e5m2, 8};
inline constexpr DType float8_e5m2fnuz{DType::Code::float8_e5m2fnuz, 8};
inline constexpr DType float8_e8m0fnu{DType::Code::float8_e8m0fnu, 8};
inline constexpr DType float6_e2m3fn{DType::Code::float6_e2m3fn, 6};
inline constexpr DType float6_e3m2fn{DType::Code::float6_e3m2fn, 6};
inline constexpr DType float4_e2m1fn{DType::Code::float4_e2m1fn, 4};
inline constexpr DType float4_e2m1fn_x2{DType::Code::float4_e2m1fn, 4, 2};

/// The dtype of a C++ type. Specialise it for others, such as a vendor's half-precision type.
template <class T>
inline constexpr DType dtype_of = [] {
  constexpr auto bits = static_cast<std::uint8_t>(sizeof(T) * 8);
  if constexpr (std::is_same_v<T, bool>) {
    return boolean;
  } else if constexpr (std::is_integral_v<T>) {
    return DType{std::is_signed_v<T> ? int8.code : uint8.code, bits};
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return DType{DType::Code::floating, bits};
  } else {
    static_assert(std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>,
                  "specialise tensorbus::dtype_of for this type, or ask for data<void>()");
    return DType{DType::Code::complex, bits};
  }
}();

}  // namespace tensorbus

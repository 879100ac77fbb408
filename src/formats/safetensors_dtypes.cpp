#include "formats/safetensors_dtypes.hpp"

#include <array>
#include <utility>

#include "base/error.hpp"

namespace tensorbus::formats {
namespace {

constexpr auto dtypes = std::to_array<std::pair<std::string_view, DType>>({
    {"BOOL", boolean},
    {"F4", float4_e2m1fn},
    {"F6_E2M3", float6_e2m3fn},
    {"F6_E3M2", float6_e3m2fn},
    {"U8", uint8},
    {"I8", int8},
    {"F8_E5M2", float8_e5m2},
    {"F8_E4M3", float8_e4m3fn},
    {"F8_E8M0", float8_e8m0fnu},
    {"F8_E4M3FNUZ", float8_e4m3fnuz},
    {"F8_E5M2FNUZ", float8_e5m2fnuz},
    {"I16", int16},
    {"U16", uint16},
    {"F16", float16},
    {"BF16", bfloat16},
    {"I32", int32},
    {"U32", uint32},
    {"F32", float32},
    {"C64", complex64},
    {"F64", float64},
    {"I64", int64},
    {"U64", uint64},
});

}  // namespace

DType dtype_from_safetensors(std::string_view name) {
  for (const auto& [known, dtype] : dtypes) {
    if (known == name) return dtype;
  }
  fail<Unsupported>("its dtype {} is not one of safetensors 0.8; upgrade tensorbus if it is newer",
                    quote(name));
}

std::string_view dtype_to_safetensors(DType dtype) {
  for (const auto& [name, known] : dtypes) {
    if (known == dtype) return name;
  }
  fail<Unsupported>("safetensors has no {}; publish a view of it as uint8 to save its bytes",
                    dtype.name());
}

}  // namespace tensorbus::formats

#include "memory/host_cast.hpp"

#include <cstring>
#include <type_traits>

#include "memory/dialect.hpp"
#include "memory/vector_set.hpp"

namespace tensorbus {
namespace {

template <std::uint32_t Format>
using Bits = std::conditional_t<Format == TB_FORMAT_FLOAT32, std::uint32_t, std::uint16_t>;

template <std::uint32_t To, std::uint32_t From>
void convert_run(std::byte* __restrict to, const std::byte* __restrict from, std::int64_t count,
                 Stores /*stores*/) noexcept {
  for (std::size_t index = 0; index < static_cast<std::size_t>(count); ++index) {
    Bits<From> value = 0;
    std::memcpy(&value, from + index * sizeof value, sizeof value);
    const auto result = static_cast<Bits<To>>(kernels::tb_convert(value, From, To));
    std::memcpy(to + index * sizeof result, &result, sizeof result);
  }
}

template <std::uint32_t To>
Converter converter_to(std::uint32_t from) noexcept {
  if (from == TB_FORMAT_FLOAT32) return convert_run<To, TB_FORMAT_FLOAT32>;
  if (from == TB_FORMAT_FLOAT16) return convert_run<To, TB_FORMAT_FLOAT16>;
  return convert_run<To, TB_FORMAT_BFLOAT16>;
}

}  // namespace

Converter converter_for(Conversion conversion, std::int64_t count) {
  static const vectors::VectorSet& set = vectors::choose_set();
  if (conversion.from == TB_FORMAT_FLOAT32 && count >= std::int64_t{vectors::line_bytes} / 2) {
    if (conversion.to == TB_FORMAT_BFLOAT16) return set.narrow_to_bfloat16;
    if (set.narrow_to_float16 != nullptr) return set.narrow_to_float16;
  }
  if (conversion.to == TB_FORMAT_FLOAT32) return converter_to<TB_FORMAT_FLOAT32>(conversion.from);
  if (conversion.to == TB_FORMAT_FLOAT16) return converter_to<TB_FORMAT_FLOAT16>(conversion.from);
  return converter_to<TB_FORMAT_BFLOAT16>(conversion.from);
}

}  // namespace tensorbus

// Narrows float32, to the bits that kernels/convert.h gives.
#pragma once

#include <utility>

#include "memory/vector_loops.hpp"

namespace tensorbus::vectors {
namespace {

template <std::size_t... Index>
Raw high_halves(Raw first, Raw second, std::index_sequence<Index...> /*lanes*/) {
  using Halves = Vector<std::uint16_t>;
  return as<Raw>(__builtin_shufflevector(as<Halves>(first), as<Halves>(second), 2 * Index + 1 ...));
}

/// Unlike a reduction, a cast keeps what it can of a NaN's payload.
inline Raw to_bfloat16(Raw first, Raw second) {
  const auto rounded = [](Raw raw) {
    const auto bits = as<Vector<std::uint32_t>>(raw);
    const Words is_nan = (as<Words>(raw) & 0x7FFFFFFF) > 0x7F800000;
    return as<Raw>(is_nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1));
  };
  return high_halves(rounded(first), rounded(second), std::make_index_sequence<width / 2>());
}

/// Takes at least a line of results. The first and last lines overlap those between them.
template <auto Narrow>
void narrow(std::byte* to, const std::byte* from, std::int64_t count, Stores stores) noexcept {
  const StandardArithmetic mode;
  const auto narrow_line = [=](std::size_t at, bool streaming) {
    Raw line[line_vectors];
    for (std::size_t index = 0; index < line_vectors; ++index) {
      const std::byte* pair = from + 2 * (at + index * width);
      line[index] = Narrow(load(pair), load(pair + width));
    }
    store_line(to + at, line, streaming);
  };
  const std::size_t bytes = 2 * static_cast<std::size_t>(count);
  std::size_t at = -reinterpret_cast<std::uintptr_t>(to) % line_bytes & ~std::size_t{1};
  if (at != 0) narrow_line(0, false);
  for (; at + line_bytes <= bytes; at += line_bytes) narrow_line(at, stores == Stores::streaming);
  if (at != bytes) narrow_line(bytes - line_bytes, false);
  if (stores == Stores::streaming) finish_streaming();
}

#ifdef __AVX2__
inline Raw to_float16(Raw first, Raw second) {
  return HalfFloat::join(as<Floats>(first), as<Floats>(second));
}
constexpr Converter narrow_to_float16 = narrow<to_float16>;
#else
constexpr Converter narrow_to_float16 = nullptr;
#endif

}  // namespace
}  // namespace tensorbus::vectors

#pragma once

#include "memory/transfer.hpp"
#include "memory/vectors.hpp"

namespace tensorbus {

/// Converts a run of elements to the bits that kernels/convert.h gives. Nothing need be aligned.
using Converter = void (*)(std::byte* to, const std::byte* from, std::int64_t count,
                           Stores stores) noexcept;

/// The fastest that this processor has.
[[nodiscard]] Converter converter_for(Conversion conversion) noexcept;

}  // namespace tensorbus

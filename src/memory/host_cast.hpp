#pragma once

#include "memory/transfer.hpp"
#include "memory/vectors.hpp"

namespace tensorbus {

/// The fastest that this processor has, for runs of that many elements or more.
[[nodiscard]] Converter converter_for(Conversion conversion, std::int64_t count);

}  // namespace tensorbus

#pragma once

#include <cstddef>

#include "channel/format.hpp"

namespace tensorbus {

/// Writes a step from host memory into room for its most bytes, and gives the bytes that it used.
/// Throws for a bad count, token or state.
[[nodiscard]] std::size_t pack_step(const kernels::tb_step_source& source, std::byte* payload);

}  // namespace tensorbus

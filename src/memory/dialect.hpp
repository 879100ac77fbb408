// As much of the kernel dialect as lets the host compile the headers that it shares with kernels.
#pragma once

#include <cstdint>

namespace tensorbus::kernels {

using tb_u8 = std::uint8_t;
using tb_u32 = std::uint32_t;
using tb_u64 = std::uint64_t;
using tb_i64 = std::int64_t;

#define TB_FUNCTION inline
#include "kernels/convert.h"
#include "kernels/copy_plan.h"
#include "kernels/mix.h"
#undef TB_FUNCTION

/// The kernels' whole sources. The build embeds them.
extern const char* const strided_copy_source;
extern const char* const reduce_source;
extern const char* const checksum_source;

}  // namespace tensorbus::kernels

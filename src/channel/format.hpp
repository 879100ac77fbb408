// The structures that the host shares with other processes and with kernels.
#pragma once

#include <atomic>

#include "memory/dialect.hpp"

namespace tensorbus::kernels {

using tb_i8 = std::int8_t;
using tb_u8 = std::uint8_t;
using tb_i16 = std::int16_t;
using tb_u16 = std::uint16_t;
using tb_i32 = std::int32_t;

#define TB_FUNCTION inline
#define TB_GLOBAL
#include "kernels/ring.h"
#include "kernels/step.h"
#undef TB_GLOBAL
#undef TB_FUNCTION

/// The whole source of the kernel that sends a step. The build embeds it.
extern const char* const send_step_source;

}  // namespace tensorbus::kernels

namespace tensorbus {

/// A word of shared memory.
template <class Word>
[[nodiscard]] std::atomic_ref<Word> shared(const Word& word) noexcept {
  return std::atomic_ref<Word>(const_cast<Word&>(word));
}

}  // namespace tensorbus

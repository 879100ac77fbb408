// Sleeping on a word that processes share.
#pragma once

#include <cstdint>

#include "base/deadline.hpp"

namespace tensorbus::os {

/// Returns at once unless the word has that value, and may return early.
void futex_wait(const std::uint32_t& word, std::uint32_t value, Duration longest) noexcept;
void futex_wake_all(const std::uint32_t& word) noexcept;

/// poll() for one readable descriptor, with a finer timeout. It may return early.
void sleep_until_readable(int descriptor, Duration longest) noexcept;

}  // namespace tensorbus::os

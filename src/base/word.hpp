#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorbus {

template <class Word>
[[nodiscard]] bool move_if_aligned(void* to, const void* from) noexcept {
  const auto bits = reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  if (bits % sizeof(Word) != 0) return false;
  const Word value = __atomic_load_n(static_cast<const Word*>(from), __ATOMIC_ACQUIRE);
  __atomic_store_n(static_cast<Word*>(to), value, __ATOMIC_RELEASE);
  return true;
}

/// Moves an aligned word in one access, and gives false for any other range. Programs wait on flags
/// that they put, and memmove may store a short range twice.
[[nodiscard, gnu::always_inline]] inline bool move_word(void* to, const void* from,
                                                        std::size_t bytes) noexcept {
  return bytes == 8   ? move_if_aligned<std::uint64_t>(to, from)
         : bytes == 4 ? move_if_aligned<std::uint32_t>(to, from)
         : bytes == 2 ? move_if_aligned<std::uint16_t>(to, from)
                      : bytes == 1 && move_if_aligned<std::uint8_t>(to, from);
}

}  // namespace tensorbus

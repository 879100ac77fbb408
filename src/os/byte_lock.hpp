// Locks on single bytes of a file. They belong to an open file description, so the kernel releases
// them when its last descriptor and its last mapping go, however the holder ends.
#pragma once

#include <cstdint>
#include <vector>

namespace tensorbus::os {

enum class LockMode : std::uint8_t { shared, exclusive };

/// False if another description's lock is in the way.
[[nodiscard]] bool try_lock_byte(int descriptor, std::int64_t offset, LockMode mode);

[[nodiscard]] bool is_byte_locked(int descriptor, std::int64_t offset);
/// Whether another description locks a byte from `first` on.
[[nodiscard]] bool any_byte_locked(int descriptor, std::int64_t first = 0);

/// The bytes from `first` on that other descriptions lock, in order.
[[nodiscard]] std::vector<std::int64_t> locked_bytes(int descriptor, std::int64_t first);

}  // namespace tensorbus::os

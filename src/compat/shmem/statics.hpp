// The executable's global and static variables, which the standard makes symmetric.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tensorbus::shmem {

/// Whole pages that are a shared mapping of a memory file.
struct SharedPages {
  std::span<std::byte> bytes;
  int descriptor = -1;
};

/// Moves the writable variables onto memory files, where they stay for the life of the process. A
/// write by another thread during the first call may be lost. A forked child gets its own copy.
[[nodiscard]] const std::vector<SharedPages>& share_variables();

/// The constants that are the same in every process, which leaves out those that hold addresses.
[[nodiscard]] std::vector<std::span<const std::byte>> find_constants();

}  // namespace tensorbus::shmem

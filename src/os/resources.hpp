#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace tensorbus::os {

struct MemoryRoom {
  std::int64_t bytes = 0;
  /// What sets that figure, for a message: "the host" or a cgroup's limit.
  std::string bound_by;
};

/// The memory that this process can still take before the OOM killer comes: the least of what the
/// host has and what each enclosing cgroup allows. Tests pass another root.
[[nodiscard]] MemoryRoom memory_room(const std::filesystem::path& root = "/");

[[nodiscard]] std::int64_t total_memory() noexcept;

/// How many descriptors this process may have.
[[nodiscard]] std::int64_t descriptor_limit() noexcept;

/// The cores that this thread may run on.
[[nodiscard]] int usable_cores() noexcept;

}  // namespace tensorbus::os

// Finds devices: by name, by UUID, by DLPack's numbering, and from a pointer.
#pragma once

#include <cstddef>
#include <string_view>
#include <tensorbus/dlpack.hpp>

#include "device/backend.hpp"

namespace tensorbus {

[[nodiscard]] Backend& host_backend();
[[nodiscard]] Backend& find_backend(std::string_view name);
/// The name is the device's in the process that gave the UUID.
[[nodiscard]] Backend& find_backend(std::string_view name, const Uuid& uuid);

/// Makes it the one that find_backend() gives for its bare type, on this thread.
void make_current_backend(Backend& backend);

struct Residence {
  /// The host, for pinned memory.
  Backend* backend = nullptr;
  MemoryKind kind = MemoryKind::host;
  /// The allocation around the pointer, if the device knows it.
  std::byte* base = nullptr;
  std::int64_t bytes = 0;
};

/// Starts no driver that the program has not started.
[[nodiscard]] Residence residence_of(const void* address);
[[nodiscard]] Residence residence_of(DlpackDevice device);

}  // namespace tensorbus

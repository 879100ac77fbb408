#pragma once

#include <cstdint>

#include "gpu/driver.hpp"

namespace tensorbus::plugin::gpu {

void allocate(std::int32_t device, std::uint64_t bytes, void** address);
void deallocate(std::int32_t device, void* address);
void allocate_pinned(std::int32_t device, std::uint64_t bytes, void** address);
void deallocate_pinned(std::int32_t device, void* address);

void copy(std::int32_t device, void* destination, const void* source, std::uint64_t bytes,
          tb_direction direction, void* stream);
void fill(std::int32_t device, void* destination, std::uint8_t value, std::uint64_t bytes,
          void* stream);

/// Classic IPC, for a block from the vendor's own allocator. The device must be selected.
void export_block(const void* address, tb_export* result);
void open_handle(std::int32_t device, const tb_ipc_handle* handle, void** base);
void close_handle(std::int32_t device, void* base);

// ---- Each vendor defines these ----

void queue_copy(void* destination, const void* source, std::uint64_t bytes, CUstream stream);
void export_pointer(std::int32_t device, const void* address, tb_export* result);
void query_pointer(const void* address, tb_pointer_info* info);

}  // namespace tensorbus::plugin::gpu

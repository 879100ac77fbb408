// Memory that other processes can map: virtual memory (VMM) as descriptors, and cudaMalloc blocks
// as classic IPC handles.
#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>

namespace tensorbus::plugin::cuda {

/// Zero if the device cannot export virtual memory as descriptors. Makes no context.
[[nodiscard]] std::uint64_t shared_granularity(std::int32_t device);

void create_shared(std::int32_t device, std::uint64_t bytes, std::int32_t* descriptor);
void reserve(std::int32_t device, std::uint64_t bytes, void** address);
void unreserve(std::int32_t device, void* address, std::uint64_t bytes);
void map(std::int32_t device, void* address, std::uint64_t bytes, std::int32_t descriptor,
         tb_access access);
void unmap(std::int32_t device, void* address, std::uint64_t bytes);

void export_pointer(std::int32_t device, const void* address, tb_export* result);
void open_handle(std::int32_t device, const tb_ipc_handle* handle, void** base);
void close_handle(std::int32_t device, void* base);

}  // namespace tensorbus::plugin::cuda

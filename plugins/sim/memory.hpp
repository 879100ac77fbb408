#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>

namespace tensorbus::plugin::sim {

void free_memory(std::int32_t device, std::uint64_t* bytes);
[[nodiscard]] std::uint64_t mapped_bytes(std::int32_t device);
void query_pointer(const void* address, tb_pointer_info* info);

void allocate(std::int32_t device, std::uint64_t bytes, void** address);
void deallocate(std::int32_t device, void* address);
void allocate_pinned(std::int32_t device, std::uint64_t bytes, void** address);
void deallocate_pinned(std::int32_t device, void* address);

void create_shared(std::int32_t device, std::uint64_t bytes, std::int32_t* descriptor);
void reserve(std::int32_t device, std::uint64_t bytes, void** address);
void unreserve(std::int32_t device, void* address, std::uint64_t bytes);
void map(std::int32_t device, void* address, std::uint64_t bytes, std::int32_t descriptor,
         tb_access access);
void unmap(std::int32_t device, void* address, std::uint64_t bytes);

void export_pointer(std::int32_t device, const void* address, tb_export* result);
void open_handle(std::int32_t device, const tb_ipc_handle* handle, void** base);
void close_handle(std::int32_t device, void* base);

void enable_peer(std::int32_t device, const std::uint8_t* uuid);

}  // namespace tensorbus::plugin::sim

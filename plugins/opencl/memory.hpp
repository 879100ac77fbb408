#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>

namespace tensorbus::plugin::opencl {

void free_memory(std::int32_t device, std::uint64_t* bytes);
void allocate(std::int32_t device, std::uint64_t bytes, void** address);
void deallocate(std::int32_t device, void* address);
void query_pointer(const void* address, tb_pointer_info* info);

void copy(std::int32_t device, void* destination, const void* source, std::uint64_t bytes,
          tb_direction direction, void* stream);
void fill(std::int32_t device, void* destination, std::uint8_t value, std::uint64_t bytes,
          void* stream);

}  // namespace tensorbus::plugin::opencl

// Virtual memory (VMM), which other processes map through descriptors.
#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>

namespace tensorbus::plugin::gpu {

/// Zero if the device cannot export virtual memory as descriptors. Makes no context.
[[nodiscard]] std::uint64_t shared_granularity(std::int32_t device);

void create_shared(std::int32_t device, std::uint64_t bytes, std::int32_t* descriptor);
void reserve(std::int32_t device, std::uint64_t bytes, void** address);
void unreserve(std::int32_t device, void* address, std::uint64_t bytes);
void map(std::int32_t device, void* address, std::uint64_t bytes, std::int32_t descriptor,
         tb_access access);
void unmap(std::int32_t device, void* address, std::uint64_t bytes);

}  // namespace tensorbus::plugin::gpu

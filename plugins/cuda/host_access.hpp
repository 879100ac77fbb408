// Host memory that kernels and streams write while the host reads it.
#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>

namespace tensorbus::plugin::gpu {

void register_host(std::int32_t device, void* address, std::uint64_t bytes, void** on_device);
void unregister_host(std::int32_t device, void* address);
void queue_flags(std::int32_t device, const tb_flag_step* steps, std::uint64_t count, void* stream);

}  // namespace tensorbus::plugin::gpu

// Host memory that kernels write while the host reads it.
#pragma once

#include <cstdint>

namespace tensorbus::plugin::gpu {

void register_host(std::int32_t device, void* address, std::uint64_t bytes, void** on_device);
void unregister_host(std::int32_t device, void* address);

}  // namespace tensorbus::plugin::gpu

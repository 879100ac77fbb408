// Registered host memory has another address in kernels, which faults once it is unregistered.
#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>

namespace tensorbus::plugin::sim {

void register_host(std::int32_t device, void* address, std::uint64_t bytes, void** on_device);
void unregister_host(std::int32_t device, void* address);
void queue_flags(std::int32_t device, const tb_flag_step* steps, std::uint64_t count, void* stream);

}  // namespace tensorbus::plugin::sim

// Registered host memory has another address in kernels, which faults once it is unregistered.
#pragma once

#include <cstdint>

namespace tensorbus::plugin::sim {

void register_host(std::int32_t device, void* address, std::uint64_t bytes, void** on_device);
void unregister_host(std::int32_t device, void* address);

}  // namespace tensorbus::plugin::sim

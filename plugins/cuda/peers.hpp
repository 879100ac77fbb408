// One GPU's way into another's memory.
#pragma once

#include <cstdint>

namespace tensorbus::plugin::gpu {

void enable_peer(std::int32_t device, const std::uint8_t* uuid);

}  // namespace tensorbus::plugin::gpu

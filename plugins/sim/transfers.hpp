#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>

namespace tensorbus::plugin::sim {

void copy(std::int32_t device, void* destination, const void* source, std::uint64_t bytes,
          tb_direction direction, void* stream);
void fill(std::int32_t device, void* destination, std::uint8_t value, std::uint64_t bytes,
          void* stream);

}  // namespace tensorbus::plugin::sim

#pragma once

#include <tensorbus/plugin.h>

#include <cstddef>
#include <cstdint>

namespace tensorbus::plugin::opencl {

void load_module(std::int32_t device, const void* image, std::size_t bytes, void** module);
void unload_module(std::int32_t device, void* module);
void find_kernel(std::int32_t device, void* module, const char* name, tb_kernel_info* info);
void launch(std::int32_t device, void* kernel, const tb_launch* launch);

}  // namespace tensorbus::plugin::opencl

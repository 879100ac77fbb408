#pragma once

#include <tensorbus/plugin.h>

#include <cstddef>
#include <cstdint>

namespace tensorbus::plugin::cuda {

const char* runtime_source() noexcept;
void compile(std::int32_t device, const char* source, const tb_sink* image, const tb_sink* log);
void load_module(std::int32_t device, const void* image, std::size_t bytes, void** module);
void unload_module(std::int32_t device, void* module);
void find_kernel(std::int32_t device, void* module, const char* name, void** kernel);
void launch(std::int32_t device, void* kernel, const tb_launch* launch);

}  // namespace tensorbus::plugin::cuda

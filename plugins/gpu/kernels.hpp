#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/compiler.hpp"
#include "gpu/driver.hpp"
#include "gpu/signature.hpp"

namespace tensorbus::plugin::gpu {

void identify_compiler(std::int32_t device, const tb_sink* identity);
void compile(std::int32_t device, const tb_compilation* compilation);
void load_module(std::int32_t device, const void* image, std::size_t bytes, void** module);
void unload_module(std::int32_t device, void* module);
void find_kernel(std::int32_t device, void* module, const char* name, tb_kernel_info* info);
void launch(std::int32_t device, void* kernel, const tb_launch* launch);

// ---- Each vendor defines these ----

void runtime_source(std::int32_t device, const tb_sink* source);
[[nodiscard]] const Compiler& compiler();
/// Such as "sm_90" or "gfx90a:sramecc+:xnack-".
[[nodiscard]] std::string architecture_of(std::int32_t device);
/// What the driver knows of a kernel that is no TB_KERNEL.
[[nodiscard]] std::optional<Parameters> ask_for_parameters(CUfunction function);
void allow_all_shared_memory(std::int32_t device, CUfunction function, int static_bytes);

}  // namespace tensorbus::plugin::gpu

#include "cuda/kernels.hpp"

#include "cuda/devices.hpp"
#include "cuda/nvrtc.hpp"

namespace tensorbus::plugin::cuda {

extern const char* const runtime_text;

void runtime_source(std::int32_t /*device*/, const tb_sink* source) { write(source, runtime_text); }

void compile(std::int32_t device, const tb_compilation* compilation) {
  int version = 0;
  TB_CUDA(cuDriverGetVersion, &version);
  const int major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const CompileTarget target{.architecture = (major * 10) + minor, .driver_major = version / 1000};
  write(compilation->image, compile_cubin(compilation->source, target, compilation->log));
}

void load_module(std::int32_t device, const void* image, std::size_t /*bytes*/, void** module) {
  const DeviceScope scope(device);
  CUmodule loaded = nullptr;
  TB_CUDA(cuModuleLoadData, &loaded, image);
  *module = loaded;
}

void unload_module(std::int32_t device, void* module) {
  const DeviceScope scope(device);
  TB_CUDA(cuModuleUnload, static_cast<CUmodule>(module));
}

void find_kernel(std::int32_t device, void* module, const char* name, tb_kernel_info* info) {
  const DeviceScope scope(device);
  CUfunction function = nullptr;
  TB_CUDA(cuModuleGetFunction, &function, static_cast<CUmodule>(module), name);
  info->kernel = function;
}

void launch(std::int32_t device, void* kernel, const tb_launch* launch) {
  const DeviceScope scope(device);
  const auto& [grid_x, grid_y, grid_z] = launch->grid;
  const auto& [block_x, block_y, block_z] = launch->block;
  TB_CUDA(cuLaunchKernel, static_cast<CUfunction>(kernel), grid_x, grid_y, grid_z, block_x, block_y,
          block_z, static_cast<unsigned>(launch->shared_bytes),
          static_cast<CUstream>(launch->stream), const_cast<void**>(launch->arguments), nullptr);
}

}  // namespace tensorbus::plugin::cuda

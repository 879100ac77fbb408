#include "cuda/kernels.hpp"

#include "common/dialect.hpp"
#include "cuda/devices.hpp"
#include "cuda/nvrtc.hpp"

namespace tensorbus::plugin::cuda {

const char* runtime_source() noexcept {
  return TB_DIALECT_TYPES R"(
#define TB_KERNEL extern "C" __global__
#define TB_FUNCTION __device__ inline
#define TB_GLOBAL
#define TB_ALONG(axis, vector) (axis == 0 ? vector.x : axis == 1 ? vector.y : vector.z)
TB_FUNCTION tb_u32 tb_thread_index(int axis) { return TB_ALONG(axis, threadIdx); }
TB_FUNCTION tb_u32 tb_block_size(int axis) { return TB_ALONG(axis, blockDim); }
TB_FUNCTION tb_u32 tb_block_index(int axis) { return TB_ALONG(axis, blockIdx); }
TB_FUNCTION tb_u32 tb_block_count(int axis) { return TB_ALONG(axis, gridDim); }
#undef TB_ALONG
)";
}

void compile(std::int32_t device, const char* source, const tb_sink* image, const tb_sink* log) {
  int version = 0;
  TB_CUDA(cuDriverGetVersion, &version);
  const int major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const CompileTarget target{.architecture = (major * 10) + minor, .driver_major = version / 1000};
  write(image, compile_cubin(source, target, log));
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

void find_kernel(std::int32_t device, void* module, const char* name, void** kernel) {
  const DeviceScope scope(device);
  CUfunction function = nullptr;
  TB_CUDA(cuModuleGetFunction, &function, static_cast<CUmodule>(module), name);
  *kernel = function;
}

void launch(std::int32_t device, void* kernel, const tb_launch* launch) {
  const DeviceScope scope(device);
  const auto& [grid_x, grid_y, grid_z] = launch->grid;
  const auto& [block_x, block_y, block_z] = launch->block;
  TB_CUDA(cuLaunchKernel, static_cast<CUfunction>(kernel), grid_x, grid_y, grid_z, block_x, block_y,
          block_z, 0, static_cast<CUstream>(launch->stream), const_cast<void**>(launch->arguments),
          nullptr);
}

}  // namespace tensorbus::plugin::cuda

#include "cuda/host_access.hpp"

#include "gpu/devices.hpp"

namespace tensorbus::plugin::gpu {

void register_host(std::int32_t device, void* address, std::uint64_t bytes, void** on_device) {
  const DeviceScope scope(device);
  TB_DRIVER(cuMemHostRegister, address, bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
  CUdeviceptr pointer = 0;
  const CUresult result = driver().cuMemHostGetDevicePointer(&pointer, address, 0);
  if (result != CUDA_SUCCESS) driver().cuMemHostUnregister(address);
  check(result, "cuMemHostGetDevicePointer");
  *on_device = to_pointer(pointer);
}

void unregister_host(std::int32_t device, void* address) {
  const DeviceScope scope(device);
  TB_DRIVER(cuMemHostUnregister, address);
}

}  // namespace tensorbus::plugin::gpu

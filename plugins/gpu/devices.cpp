#include "gpu/devices.hpp"

#include <cstring>

namespace tensorbus::plugin::gpu {
namespace {

void describe_limits(std::int32_t device, tb_device_properties* properties) {
#define TB_LIMIT(name) static_cast<std::uint32_t>(attribute(device, CU_DEVICE_ATTRIBUTE_##name))
  properties->max_shared_bytes_per_block = TB_LIMIT(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  properties->max_threads_per_block = TB_LIMIT(MAX_THREADS_PER_BLOCK);
  properties->max_threads_per_multiprocessor = TB_LIMIT(MAX_THREADS_PER_MULTIPROCESSOR);
  properties->multiprocessor_count = TB_LIMIT(MULTIPROCESSOR_COUNT);
  properties->max_grid[0] = TB_LIMIT(MAX_GRID_DIM_X);
  properties->max_grid[1] = TB_LIMIT(MAX_GRID_DIM_Y);
  properties->max_grid[2] = TB_LIMIT(MAX_GRID_DIM_Z);
  properties->max_block[0] = TB_LIMIT(MAX_BLOCK_DIM_X);
  properties->max_block[1] = TB_LIMIT(MAX_BLOCK_DIM_Y);
  properties->max_block[2] = TB_LIMIT(MAX_BLOCK_DIM_Z);
  properties->warp_width = TB_LIMIT(WARP_SIZE);
#undef TB_LIMIT
}

}  // namespace

void initialize(std::int32_t* device_count) {
  TB_DRIVER(cuInit, 0);
  *device_count = count_devices();
}

void describe(std::int32_t device, tb_device_properties* properties) {
  const CUdevice handle = handle_of(device);
  CUuuid uuid{};
  TB_DRIVER(cuDeviceGetUuid_v2, &uuid, handle);
  std::memcpy(properties->uuid, uuid.bytes, sizeof properties->uuid);
  TB_DRIVER(cuDeviceGetName, properties->model, static_cast<int>(sizeof properties->model), handle);
  TB_DRIVER(cuDeviceTotalMem, &properties->memory_bytes, handle);
  describe_limits(device, properties);
  describe_rest(device, properties);
}

void free_memory(std::int32_t device, std::uint64_t* bytes) {
  const DeviceScope scope(device);
  std::size_t total = 0;
  TB_DRIVER(cuMemGetInfo, bytes, &total);
}

int count_devices() {
  int count = 0;
  TB_DRIVER(cuDeviceGetCount, &count);
  return count;
}

CUdevice handle_of(std::int32_t device) {
  CUdevice handle = 0;
  TB_DRIVER(cuDeviceGet, &handle, device);
  return handle;
}

int attribute(std::int32_t device, CUdevice_attribute which) {
  int value = 0;
  TB_DRIVER(cuDeviceGetAttribute, &value, which, handle_of(device));
  return value;
}

DeviceScope::DeviceScope(std::int32_t device)
    : Selection(device),
      relaxed_(driver().cuThreadExchangeStreamCaptureMode(&capture_mode_) == CUDA_SUCCESS) {}

DeviceScope::~DeviceScope() {
  if (relaxed_) static_cast<void>(driver().cuThreadExchangeStreamCaptureMode(&capture_mode_));
}

}  // namespace tensorbus::plugin::gpu

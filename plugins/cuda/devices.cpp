#include "cuda/devices.hpp"

#include <atomic>
#include <cstring>
#include <string>
#include <vector>

#include "cuda/sharing.hpp"

namespace tensorbus::plugin::cuda {
namespace {

using Contexts = std::vector<std::atomic<CUcontext>>;

int count_devices() {
  int count = 0;
  TB_CUDA(cuDeviceGetCount, &count);
  return count;
}

CUdevice handle_of(std::int32_t device) {
  CUdevice handle = 0;
  TB_CUDA(cuDeviceGet, &handle, device);
  return handle;
}

// A context costs a quarter of a second and hundreds of MiB, so it is made on first use. It is
// never released, so threads that race here may each retain it.
CUcontext primary_context(std::int32_t device) {
  // Never destroyed: other threads call in while the process exits.
  static auto* const contexts = new Contexts(static_cast<std::size_t>(count_devices()));
  std::atomic<CUcontext>& slot = contexts->at(static_cast<std::size_t>(device));
  CUcontext context = slot.load();
  if (context == nullptr) {
    TB_CUDA(cuDevicePrimaryCtxRetain, &context, handle_of(device));
    slot.store(context);
  }
  return context;
}

void describe_limits(std::int32_t device, tb_device_properties* properties) {
#define TB_LIMIT(name) static_cast<std::uint32_t>(attribute(device, CU_DEVICE_ATTRIBUTE_##name))
  properties->max_shared_bytes_per_block = TB_LIMIT(MAX_SHARED_MEMORY_PER_BLOCK);
  properties->max_threads_per_block = TB_LIMIT(MAX_THREADS_PER_BLOCK);
  properties->max_threads_per_multiprocessor = TB_LIMIT(MAX_THREADS_PER_MULTIPROCESSOR);
  properties->max_blocks_per_multiprocessor = TB_LIMIT(MAX_BLOCKS_PER_MULTIPROCESSOR);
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
  TB_CUDA(cuInit, 0);
  *device_count = count_devices();
}

void describe(std::int32_t device, tb_device_properties* properties) {
  const CUdevice handle = handle_of(device);
  CUuuid uuid{};
  TB_CUDA(cuDeviceGetUuid_v2, &uuid, handle);
  std::memcpy(properties->uuid, uuid.bytes, sizeof properties->uuid);
  TB_CUDA(cuDeviceGetName, properties->model, static_cast<int>(sizeof properties->model), handle);
  TB_CUDA(cuDeviceTotalMem, &properties->memory_bytes, handle);
  properties->shared_granularity = shared_granularity(device);
  describe_limits(device, properties);
}

void free_memory(std::int32_t device, std::uint64_t* bytes) {
  const DeviceScope scope(device);
  std::size_t total = 0;
  TB_CUDA(cuMemGetInfo, bytes, &total);
}

void current_device(std::int32_t* device) {
  CUcontext context = nullptr;
  TB_CUDA(cuCtxGetCurrent, &context);
  *device = 0;
  if (context != nullptr) TB_CUDA(cuCtxGetDevice, device);
}

void set_current_device(std::int32_t device) { TB_CUDA(cuCtxSetCurrent, primary_context(device)); }

int attribute(std::int32_t device, CUdevice_attribute which) {
  int value = 0;
  TB_CUDA(cuDeviceGetAttribute, &value, which, handle_of(device));
  return value;
}

DeviceScope::DeviceScope(std::int32_t device)
    : driver_(driver()), context_(primary_context(device)) {
  CUcontext current = nullptr;
  TB_CUDA(cuCtxGetCurrent, &current);
  if (current != context_) {
    TB_CUDA(cuCtxPushCurrent, context_);
    pushed_ = true;
  }
  relaxed_ = driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_) == CUDA_SUCCESS;
}

DeviceScope::~DeviceScope() {
  if (relaxed_) driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  if (pushed_) driver_.cuCtxPopCurrent(&context_);
}

}  // namespace tensorbus::plugin::cuda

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

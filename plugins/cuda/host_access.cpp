#include "cuda/host_access.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "gpu/devices.hpp"

namespace tensorbus::plugin::gpu {
namespace {

constexpr std::size_t most_in_batch = 255;

// A write with no flags follows a fence for the whole system.
CUstreamBatchMemOpParams to_operation(const tb_flag_step& step) {
  CUstreamBatchMemOpParams operation{};
  if (step.action == TB_FLAG_WAIT) {
    operation.waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64;
    operation.waitValue.address = to_device(step.flag);
    operation.waitValue.value64 = 1;
    operation.waitValue.flags = CU_STREAM_WAIT_VALUE_GEQ;
  } else {
    operation.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    operation.writeValue.address = to_device(step.flag);
    operation.writeValue.value64 = step.action == TB_FLAG_SET ? 1 : 0;
    operation.writeValue.flags = CU_STREAM_WRITE_VALUE_DEFAULT;
  }
  return operation;
}

}  // namespace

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

void queue_flags(std::int32_t device, const tb_flag_step* steps, std::uint64_t count,
                 void* stream) {
  const DeviceScope scope(device);
  std::array<CUstreamBatchMemOpParams, most_in_batch> operations;
  for (std::uint64_t done = 0; done < count; done += most_in_batch) {
    const std::span batch(steps + done, std::min<std::size_t>(count - done, most_in_batch));
    std::ranges::transform(batch, operations.begin(), to_operation);
    TB_DRIVER(cuStreamBatchMemOp, static_cast<CUstream>(stream),
              static_cast<unsigned>(batch.size()), operations.data(), 0);
  }
}

}  // namespace tensorbus::plugin::gpu

#include "gpu/memory.hpp"

#include <bit>

#include "gpu/devices.hpp"

namespace tensorbus::plugin::gpu {

void allocate(std::int32_t device, std::uint64_t bytes, void** address) {
  const DeviceScope scope(device);
  CUdeviceptr pointer{};
  TB_DRIVER(cuMemAlloc, &pointer, bytes);
  *address = to_pointer(pointer);
}

void deallocate(std::int32_t device, void* address) {
  const DeviceScope scope(device);
  TB_DRIVER(cuMemFree, to_device(address));
}

void allocate_pinned(std::int32_t device, std::uint64_t bytes, void** address) {
  const DeviceScope scope(device);
  TB_DRIVER(cuMemHostAlloc, address, bytes, CU_MEMHOSTALLOC_PORTABLE);
}

void deallocate_pinned(std::int32_t device, void* address) {
  const DeviceScope scope(device);
  TB_DRIVER(cuMemFreeHost, address);
}

// Addresses are unified, so the driver tells the direction from them.
void copy(std::int32_t device, void* destination, const void* source, std::uint64_t bytes,
          tb_direction /*direction*/, void* stream) {
  const DeviceScope scope(device);
  queue_copy(destination, source, bytes, static_cast<CUstream>(stream));
}

void fill(std::int32_t device, void* destination, std::uint8_t value, std::uint64_t bytes,
          void* stream) {
  const DeviceScope scope(device);
  TB_DRIVER(cuMemsetD8Async, to_device(destination), value, bytes, static_cast<CUstream>(stream));
}

void export_block(const void* address, tb_export* result) {
  CUdeviceptr base{};
  TB_DRIVER(cuMemGetAddressRange, &base, &result->bytes, to_device(address));
  CUipcMemHandle handle{};
  if (const CUresult status = driver().cuIpcGetMemHandle(&handle, base); status != CUDA_SUCCESS) {
    throw Failure(TB_UNSUPPORTED, "this memory has no IPC handle: " + explain(status));
  }
  result->base = to_pointer(base);
  result->descriptor = -1;
  result->handle = std::bit_cast<tb_ipc_handle>(handle);
}

void open_handle(std::int32_t device, const tb_ipc_handle* handle, void** base) {
  const DeviceScope scope(device);
  CUdeviceptr pointer{};
  const CUresult result = driver().cuIpcOpenMemHandle(
      &pointer, std::bit_cast<CUipcMemHandle>(*handle), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_HANDLE ||
      result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_MAP_FAILED) {
    throw Failure(TB_NOT_FOUND, "opening an IPC handle failed with " + explain(result) +
                                    "; memory from " + block_allocator +
                                    " opens only in another process of the same container, while "
                                    "its owner lives and keeps it");
  }
  check(result, "opening an IPC handle");
  *base = to_pointer(pointer);
}

void close_handle(std::int32_t device, void* base) {
  const DeviceScope scope(device);
  TB_DRIVER(cuIpcCloseMemHandle, to_device(base));
}

}  // namespace tensorbus::plugin::gpu

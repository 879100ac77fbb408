#include "cuda/memory.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "cuda/devices.hpp"

namespace tensorbus::plugin::cuda {
namespace {

using PointerQuery = decltype(&::cuPointerGetAttributes);

/// Rises whenever the process loads a library.
std::uint64_t libraries_loaded() {
  std::uint64_t count = 0;
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* result) {
        *static_cast<std::uint64_t*>(result) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

// Null until someone else loads the driver. A dlopen that misses searches the disk, and every host
// tensor comes this way, so it is tried again only after another library has been loaded.
PointerQuery pointer_query() {
  static std::atomic<PointerQuery> found{nullptr};
  static std::atomic<std::uint64_t> missed_at{0};
  if (const PointerQuery query = found.load()) return query;
  const std::uint64_t count = libraries_loaded();
  if (count == missed_at.load()) return nullptr;
  if (void* library = ::dlopen(driver_library, RTLD_LAZY | RTLD_NOLOAD)) {
    found.store(reinterpret_cast<PointerQuery>(::dlsym(library, "cuPointerGetAttributes")));
  } else {
    missed_at.store(count);
  }
  return found.load();
}

/// Whether the answer means that this process has no CUDA memory at that address.
bool denies_pointer(CUresult result) {
  return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
         result == CUDA_ERROR_STUB_LIBRARY || result == CUDA_ERROR_NO_DEVICE ||
         result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_INVALID_VALUE;
}

void query_range(PointerQuery query, const void* address, tb_pointer_info* info) {
  CUdeviceptr base = 0;
  std::size_t bytes = 0;
  std::array names{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, 2> values{&base, &bytes};
  const CUdeviceptr pointer = to_device(address);
  if (query(names.size(), names.data(), values.data(), pointer) != CUDA_SUCCESS) return;
  // Registered host memory may be described by its address on the device, which can differ.
  if (pointer < base || pointer - base >= bytes) return;
  info->base = to_pointer(base);
  info->bytes = bytes;
}

}  // namespace

void allocate(std::int32_t device, std::uint64_t bytes, void** address) {
  const DeviceScope scope(device);
  CUdeviceptr pointer = 0;
  TB_CUDA(cuMemAlloc, &pointer, bytes);
  *address = to_pointer(pointer);
}

void deallocate(std::int32_t device, void* address) {
  const DeviceScope scope(device);
  TB_CUDA(cuMemFree, to_device(address));
}

void allocate_pinned(std::int32_t device, std::uint64_t bytes, void** address) {
  const DeviceScope scope(device);
  TB_CUDA(cuMemHostAlloc, address, bytes, CU_MEMHOSTALLOC_PORTABLE);
}

void deallocate_pinned(std::int32_t device, void* address) {
  const DeviceScope scope(device);
  TB_CUDA(cuMemFreeHost, address);
}

// Addresses are unified, so the driver tells the direction from them.
void copy(std::int32_t device, void* destination, const void* source, std::uint64_t bytes,
          tb_direction /*direction*/, void* stream) {
  const DeviceScope scope(device);
  TB_CUDA(cuMemcpyAsync, to_device(destination), to_device(source), bytes,
          static_cast<CUstream>(stream));
}

void fill(std::int32_t device, void* destination, std::uint8_t value, std::uint64_t bytes,
          void* stream) {
  const DeviceScope scope(device);
  TB_CUDA(cuMemsetD8Async, to_device(destination), value, bytes, static_cast<CUstream>(stream));
}

void query_pointer(const void* address, tb_pointer_info* info) {
  info->kind = TB_MEMORY_UNKNOWN;
  const PointerQuery query = pointer_query();
  if (query == nullptr) return;

  unsigned type = 0;
  unsigned managed = 0;
  int device = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 3> values{&type, &managed, &device};
  const CUresult result = query(names.size(), names.data(), values.data(), to_device(address));
  if (denies_pointer(result)) return;
  check(result, "cuPointerGetAttributes");
  if (type == 0) return;

  const tb_memory_kind unmanaged = type == CU_MEMORYTYPE_HOST ? TB_MEMORY_PINNED : TB_MEMORY_DEVICE;
  info->kind = managed != 0 ? TB_MEMORY_MANAGED : unmanaged;
  info->device = std::max(device, 0);
  query_range(query, address, info);
}

}  // namespace tensorbus::plugin::cuda

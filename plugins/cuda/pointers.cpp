#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "gpu/memory.hpp"

namespace tensorbus::plugin::gpu {
namespace {

using PointerQuery = decltype(&::cuPointerGetAttributes);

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

void query_pointer(const void* address, tb_pointer_info* info) {
  info->kind = TB_MEMORY_UNKNOWN;
  void* library = driver_if_loaded();
  if (library == nullptr) return;
  // Not through driver(), which refuses an old driver: host tensors must work beside one.
  static const auto query =
      reinterpret_cast<PointerQuery>(::dlsym(library, "cuPointerGetAttributes"));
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

}  // namespace tensorbus::plugin::gpu

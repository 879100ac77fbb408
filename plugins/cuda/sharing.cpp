#include "cuda/sharing.hpp"

#include <fcntl.h>

#include <string>

#include "gpu/devices.hpp"
#include "gpu/memory.hpp"

namespace tensorbus::plugin::gpu {
namespace {

constexpr auto as_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// One reference to physical memory. Mappings and descriptors hold their own.
class Allocation {
 public:
  explicit Allocation(CUmemGenericAllocationHandle handle) : driver_(driver()), handle_(handle) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { driver_.cuMemRelease(handle_); }

  [[nodiscard]] int export_descriptor() const {
    int descriptor = -1;
    TB_DRIVER(cuMemExportToShareableHandle, &descriptor, handle_, as_descriptor, 0);
    // A program that this one starts would otherwise keep the memory alive.
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return descriptor;
  }

  [[nodiscard]] bool exportable() const {
    CUmemAllocationProp properties{};
    TB_DRIVER(cuMemGetAllocationPropertiesFromHandle, &properties, handle_);
    return (properties.requestedHandleTypes & as_descriptor) != 0;
  }

 private:
  const Driver& driver_;
  CUmemGenericAllocationHandle handle_;
};

CUmemAllocationProp shareable_on(std::int32_t device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = as_descriptor;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  return properties;
}

/// Zero where the attribute does not apply to that memory.
std::uint64_t pointer_attribute(const void* address, CUpointer_attribute which) {
  std::uint64_t value = 0;
  const CUresult result = driver().cuPointerGetAttribute(&value, which, to_device(address));
  return result == CUDA_SUCCESS ? value : 0;
}

[[noreturn]] void refuse(const std::string& reason) { throw Failure(TB_UNSUPPORTED, reason); }

void export_mapping(const Allocation& allocation, const void* address, tb_export* result) {
  if (!allocation.exportable()) {
    refuse("this virtual memory was created without CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
  }
  CUdeviceptr base = 0;
  TB_DRIVER(cuPointerGetAttribute, &base, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
            to_device(address));
  TB_DRIVER(cuPointerGetAttribute, &result->bytes, CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
            to_device(address));
  result->base = to_pointer(base);
  result->descriptor = allocation.export_descriptor();
}

}  // namespace

std::uint64_t shared_granularity(std::int32_t device) {
  if (attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) == 0 ||
      attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) == 0) {
    return 0;
  }
  const CUmemAllocationProp properties = shareable_on(device);
  std::size_t bytes = 0;
  TB_DRIVER(cuMemGetAllocationGranularity, &bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return bytes;
}

void create_shared(std::int32_t device, std::uint64_t bytes, std::int32_t* descriptor) {
  const DeviceScope scope(device);
  CUmemAllocationProp properties = shareable_on(device);
  const bool has_rdma =
      attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0;
  properties.allocFlags.gpuDirectRDMACapable = has_rdma ? 1 : 0;
  CUmemGenericAllocationHandle handle = 0;
  TB_DRIVER(cuMemCreate, &handle, bytes, &properties, 0);
  *descriptor = Allocation(handle).export_descriptor();
}

void reserve(std::int32_t device, std::uint64_t bytes, void** address) {
  const DeviceScope scope(device);
  CUdeviceptr base = 0;
  TB_DRIVER(cuMemAddressReserve, &base, bytes, 0, 0, 0);
  *address = to_pointer(base);
}

void unreserve(std::int32_t device, void* address, std::uint64_t bytes) {
  const DeviceScope scope(device);
  TB_DRIVER(cuMemAddressFree, to_device(address), bytes);
}

void map(std::int32_t device, void* address, std::uint64_t bytes, std::int32_t descriptor,
         tb_access access) {
  const DeviceScope scope(device);
  CUmemGenericAllocationHandle handle = 0;
  TB_DRIVER(cuMemImportFromShareableHandle, &handle,
            to_pointer(static_cast<std::uint64_t>(descriptor)), as_descriptor);
  const Allocation imported(handle);
  TB_DRIVER(cuMemMap, to_device(address), bytes, 0, handle, 0);

  const CUmemAccessDesc grant{.location = shareable_on(device).location,
                              .flags = access == TB_ACCESS_READ
                                           ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                           : CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const CUresult granted = driver().cuMemSetAccess(to_device(address), bytes, &grant, 1);
  if (granted != CUDA_SUCCESS) driver().cuMemUnmap(to_device(address), bytes);
  check(granted, "cuMemSetAccess");
}

void unmap(std::int32_t device, void* address, std::uint64_t bytes) {
  const DeviceScope scope(device);
  TB_DRIVER(cuMemUnmap, to_device(address), bytes);
}

void export_pointer(std::int32_t device, const void* address, tb_export* result) {
  const DeviceScope scope(device);
  if (pointer_attribute(address, CU_POINTER_ATTRIBUTE_IS_MANAGED) != 0) {
    refuse("CUDA cannot share managed memory between processes");
  }
  if (pointer_attribute(address, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) != 0) {
    refuse("memory from cudaMallocAsync belongs to a pool, and cannot be shared alone");
  }
  CUmemGenericAllocationHandle handle = 0;
  if (driver().cuMemRetainAllocationHandle(&handle, const_cast<void*>(address)) == CUDA_SUCCESS) {
    export_mapping(Allocation(handle), address, result);
  } else {
    export_block(address, result);
  }
}

}  // namespace tensorbus::plugin::gpu

#include "gpu/devices.hpp"
#include "gpu/library.hpp"
#include "gpu/memory.hpp"

namespace tensorbus::plugin::gpu {
namespace {

// Any call of HIP's would start it. The HSA runtime beneath it can be asked without that.
bool has_started(void* library) {
  using Query = int (*)(int attribute, void* value);
  static const auto query = reinterpret_cast<Query>(::dlsym(library, "hsa_system_get_info"));
  constexpr int major_version = 0;  // HSA_SYSTEM_INFO_VERSION_MAJOR
  std::uint16_t version = 0;
  return query != nullptr ? query(major_version, &version) == 0 : has_kernel_driver();
}

tb_memory_kind kind_of(const hipPointerAttribute_t& attributes) {
#if HIP_VERSION_MAJOR >= 6
  const hipMemoryType type = attributes.type;
#else
  const hipMemoryType type = attributes.memoryType;
#endif
  if (attributes.isManaged != 0) return TB_MEMORY_MANAGED;
  if (type == hipMemoryTypeHost) return TB_MEMORY_PINNED;
  return type == hipMemoryTypeDevice ? TB_MEMORY_DEVICE : TB_MEMORY_UNKNOWN;
}

/// False if the address is not HIP's. The thread's last error is cleared, as in explain().
bool answered(hipError_t result) {
  if (result != hipSuccess) static_cast<void>(driver().hipGetLastError());
  return result == hipSuccess;
}

}  // namespace

void query_pointer(const void* address, tb_pointer_info* info) {
  info->kind = TB_MEMORY_UNKNOWN;
  void* library = driver_if_loaded();
  if (library == nullptr || !has_started(library)) return;
  hipPointerAttribute_t attributes{};
  if (!answered(driver().hipPointerGetAttributes(&attributes, address))) return;
  info->kind = kind_of(attributes);
  if (info->kind == TB_MEMORY_UNKNOWN || info->kind == TB_MEMORY_PINNED) return;
  info->device = attributes.device;
  void* base = nullptr;
  std::size_t bytes = 0;
  if (!answered(driver().hipMemGetAddressRange(&base, &bytes, to_device(address)))) return;
  info->base = base;
  info->bytes = bytes;
}

void export_pointer(std::int32_t device, const void* address, tb_export* result) {
  const DeviceScope scope(device);
  export_block(address, result);
}

}  // namespace tensorbus::plugin::gpu

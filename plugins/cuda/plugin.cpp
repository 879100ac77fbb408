// NVIDIA GPUs, through the driver API.
#include "cuda/host_access.hpp"
#include "cuda/peers.hpp"
#include "cuda/sharing.hpp"
#include "gpu/table.hpp"

namespace tensorbus::plugin::gpu {
namespace {

// Like cuCtxSynchronize, this fails while a stream of the context is capturing a graph, and spoils
// that capture, in any capture mode.
void record_device_event(std::int32_t device, void* event) {
  if (driver().record_context_event == nullptr) {
    throw Failure(TB_UNSUPPORTED, "this driver has no cuCtxRecordEvent, which came in CUDA 12.5");
  }
  const DeviceScope scope(device);
  check(driver().record_context_event(scope.context(), static_cast<CUevent>(event)),
        "cuCtxRecordEvent");
}

constexpr tb_plugin table = [] {
  tb_plugin cuda = common_table;
  cuda.type = "cuda";
  cuda.dlpack_device = 2;    // kDLCUDA
  cuda.dlpack_pinned = 3;    // kDLCUDAHost
  cuda.dlpack_managed = 13;  // kDLCUDAManaged
  cuda.record_device_event = entry<record_device_event>;
  cuda.create_shared = entry<create_shared>;
  cuda.reserve = entry<reserve>;
  cuda.unreserve = entry<unreserve>;
  cuda.map = entry<map>;
  cuda.unmap = entry<unmap>;
  cuda.register_host = entry<register_host>;
  cuda.unregister_host = entry<unregister_host>;
  cuda.queue_flags = entry<queue_flags>;
  cuda.enable_peer = entry<enable_peer>;
  return cuda;
}();

}  // namespace
}  // namespace tensorbus::plugin::gpu

const tb_plugin* tb_plugin_entry() { return &tensorbus::plugin::gpu::table; }

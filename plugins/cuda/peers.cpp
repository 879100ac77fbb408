#include "cuda/peers.hpp"

#include <cstring>
#include <string>

#include "gpu/devices.hpp"

namespace tensorbus::plugin::gpu {
namespace {

std::int32_t find_device(const std::uint8_t* uuid) {
  for (std::int32_t device = 0; device < count_devices(); ++device) {
    CUuuid own{};
    TB_DRIVER(cuDeviceGetUuid_v2, &own, handle_of(device));
    if (std::memcmp(own.bytes, uuid, sizeof own.bytes) == 0) return device;
  }
  throw Failure(TB_UNSUPPORTED,
                "the other GPU is hidden from this process; list both in CUDA_VISIBLE_DEVICES, and "
                "give a container both");
}

void require_path(std::int32_t device, std::int32_t peer) {
  int reachable = 0;
  TB_DRIVER(cuDeviceCanAccessPeer, &reachable, handle_of(device), handle_of(peer));
  if (reachable != 0) return;
  throw Failure(TB_UNSUPPORTED, "it has no peer path to cuda:" + std::to_string(peer) +
                                    "; `nvidia-smi topo -p2p r` shows which GPUs have one");
}

bool has_context(std::int32_t device) {
  unsigned flags = 0;
  int active = 0;
  TB_DRIVER(cuDevicePrimaryCtxGetState, handle_of(device), &flags, &active);
  return active != 0;
}

}  // namespace

// Another process's memory needs only the path: map() and open_handle() ask for access themselves.
// So no context is made on the peer, where it would take hundreds of MiB.
void enable_peer(std::int32_t device, const std::uint8_t* uuid) {
  const std::int32_t peer = find_device(uuid);
  if (peer == device) return;
  require_path(device, peer);
  if (!has_context(peer)) return;
  CUcontext context = Selection(peer).context();
  const DeviceScope scope(device);
  const CUresult result = driver().cuCtxEnablePeerAccess(context, 0);
  if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(result, "cuCtxEnablePeerAccess");
}

}  // namespace tensorbus::plugin::gpu

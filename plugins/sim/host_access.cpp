#include "sim/host_access.hpp"

#include <map>
#include <mutex>

#include "sim/address_space.hpp"
#include "sim/devices.hpp"

namespace tensorbus::plugin::sim {
namespace {

struct Registered {
  std::mutex mutex;
  std::map<void*, Pages> by_host_address;
};

}  // namespace

void register_host(std::int32_t device, void* address, std::uint64_t bytes, void** on_device) {
  check_device(device);
  auto& registered = process_state<Registered>();
  const std::scoped_lock lock(registered.mutex);
  require(!registered.by_host_address.contains(address), "the memory is registered already");
  Pages pages = map_pages(bytes, PROT_NONE);
  // With an old size of zero, this makes a second mapping of shared memory.
  *on_device = ::mremap(address, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages.get());
  // QEMU's user mode cannot. Kernels then use the host's own address, as most GPUs do.
  if (*on_device == MAP_FAILED) *on_device = address;
  registered.by_host_address.emplace(address, std::move(pages));
}

void unregister_host(std::int32_t /*device*/, void* address) {
  auto& registered = process_state<Registered>();
  const std::scoped_lock lock(registered.mutex);
  require(registered.by_host_address.erase(address) == 1, "the memory is not registered");
}

}  // namespace tensorbus::plugin::sim

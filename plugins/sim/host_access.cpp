#include "sim/host_access.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "sim/address_space.hpp"
#include "sim/devices.hpp"
#include "sim/streams.hpp"

namespace tensorbus::plugin::sim {
namespace {

struct Registration {
  Pages pages;
  Address on_device = nullptr;
  std::uint64_t bytes = 0;
};

struct Registered {
  std::mutex mutex;
  std::map<void*, Registration> by_host_address;

  [[nodiscard]] bool holds(const void* flag) const {
    return std::ranges::any_of(by_host_address, [at = to_address(flag)](const auto& entry) {
      return at >= entry.second.on_device && at < entry.second.on_device + entry.second.bytes;
    });
  }
};

/// False if it must wait.
bool try_step(const tb_flag_step& step) {
  auto& registered = process_state<Registered>();
  const std::scoped_lock lock(registered.mutex);
  if (!registered.holds(step.flag)) {
    throw Failure(TB_DEVICE_ERROR, "a stream touched a flag that is not in registered memory");
  }
  if (step.action == TB_FLAG_WAIT) {
    return std::atomic_ref(*static_cast<std::uint64_t*>(step.flag)).load() != 0;
  }
  std::atomic_ref(*static_cast<std::uint32_t*>(step.flag)) = step.action == TB_FLAG_SET ? 1 : 0;
  return true;
}

// Whoever writes a flag wakes no one, so a wait polls.
void take_step(const tb_flag_step& step) {
  using namespace std::chrono_literals;
  for (auto pause = 50us; !try_step(step); pause = std::min(2 * pause, 1000us)) {
    std::this_thread::sleep_for(pause);
  }
}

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
  registered.by_host_address.emplace(address,
                                     Registration{std::move(pages), to_address(*on_device), bytes});
}

void unregister_host(std::int32_t /*device*/, void* address) {
  auto& registered = process_state<Registered>();
  const std::scoped_lock lock(registered.mutex);
  require(registered.by_host_address.erase(address) == 1, "the memory is not registered");
}

void queue_flags(std::int32_t device, const tb_flag_step* steps, std::uint64_t count,
                 void* stream) {
  std::vector<tb_flag_step> kept(steps, steps + count);
  for (const tb_flag_step& step : kept) {
    require(reinterpret_cast<std::uintptr_t>(step.flag) % 8 == 0, "a flag is not aligned");
  }
  enqueue(device, stream, [kept = std::move(kept)] { std::ranges::for_each(kept, take_step); });
}

}  // namespace tensorbus::plugin::sim

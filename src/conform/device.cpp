#include <algorithm>
#include <bit>
#include <future>

#include "conform/checks.hpp"

namespace tensorbus::conformance {
namespace {

/// Another device of the same type, if there is one.
std::optional<Device> sibling_of(Device device) try {
  if (device.is_host()) return std::nullopt;
  return Device(text("{}:{}", device.type(), device.index() == 0 ? 1 : 0));
} catch (const NotFound&) {
  return std::nullopt;
}

void check_kernel_limits(const DeviceProperties& limits) {
  const std::uint32_t threads = limits.max_threads_per_block;
  expect(std::has_single_bit(limits.warp_width) && limits.warp_width <= threads,
         "warp_width is {}; it must be a power of two, up to max_threads_per_block, which is {}",
         limits.warp_width, threads);
  expect(limits.max_threads_per_multiprocessor >= threads,
         "a multiprocessor has {} threads, and a block {}", limits.max_threads_per_multiprocessor,
         threads);
  expect(limits.multiprocessor_count > 0 && limits.max_blocks_per_multiprocessor > 0,
         "multiprocessor_count or max_blocks_per_multiprocessor is zero");
  for (std::size_t axis = 0; axis < 3; ++axis) {
    expect(limits.max_grid[axis] > 0 && limits.max_block[axis] > 0,
           "max_grid or max_block is zero on axis {}", axis);
  }
  const std::uint64_t needed = 2048 + 16 * std::uint64_t{threads / limits.warp_width};
  expect(limits.max_shared_bytes_per_block >= needed,
         "max_shared_bytes_per_block is {}, and reductions need {}",
         limits.max_shared_bytes_per_block, needed);
}

void expect_current(Device device) {
  const Device current(device.type());
  expect(current == device, "this thread made {} current, and finds {}", device.name(),
         current.name());
}

}  // namespace

void check_properties(Rig& rig) {
  const DeviceProperties& properties = rig.limits();
  expect(!properties.model.empty(), "the model has no name");
  const std::uint64_t free = rig.device().free_bytes();
  expect(free > 0 && free <= properties.memory_bytes, "{} bytes are free, of {}", free,
         properties.memory_bytes);
  expect(rig.device().is_host() || rig.backend().uuid() != Uuid{}, "the UUID is all zeros");
  if (const auto sibling = sibling_of(rig.device())) {
    expect(sibling->properties().uuid != properties.uuid, "{} has the same UUID", sibling->name());
  }
  const Errand same_uuid = [](Rig& peer, const Message& uuid) {
    expect(peer.limits().uuid == uuid.bytes, "the UUID is {}, not {}", peer.limits().uuid,
           uuid.bytes);
  };
  rig.session().ask_peer(same_uuid, {properties.uuid});
  if (rig.device().supports(Capability::kernels)) check_kernel_limits(properties);
  rig.note(properties.model);
}

void check_current_device(Rig& rig) {
  rig.device().make_current();
  expect_current(rig.device());
  const std::optional<Device> sibling = sibling_of(rig.device());
  if (!sibling) return rig.note("there is only one");
  std::async(std::launch::async, [&] {
    sibling->make_current();
    static_cast<void>(rig.device().free_bytes());
    expect_current(*sibling);
  }).get();
  expect_current(rig.device());
}

}  // namespace tensorbus::conformance

// What a group gives to users' kernels.
#include <cmath>

#include "group/queued_call.hpp"

namespace tensorbus {
namespace {

using namespace group;
using gpu::detail::Sync;

std::uint64_t nanoseconds_in(Duration limit) {
  constexpr double longest = 1e9;
  if (!(limit.count() > 0 && limit.count() <= longest)) {
    fail<InvalidArgument>("the wait limit is {} s; it must be above 0, and at most {}",
                          limit.count(), longest);
  }
  return static_cast<std::uint64_t>(std::ceil(limit.count() * 1e9));
}

/// No rank goes on until all are ready for another's kernel to write theirs.
SharedRegion make_sync(Call& call, DeviceSide& side) {
  call.reopen();
  SharedRegion region =
      side.collectives.heap->allocate(call, sizeof(Sync), alignof(Sync), "a kernel handle");
  call.reopen();
  Sync sync{};
  for (int rank = 0; rank < call.size(); ++rank) {
    const int member = call.team().world_rank(rank);
    sync.peers[rank] = reinterpret_cast<Sync*>(region->copies.data()[member]);
    sync.members[rank] = static_cast<unsigned char>(member);
  }
  side.attachment.ranges()->write(region->own, &sync, sizeof sync);
  call.agree();
  return region;
}

}  // namespace

gpu::Team Group::kernel_handle(Device device, const KernelOptions& options) const {
  return run_collective(*team_, Operation::kernel_handle, options.timeout, [&](Call& call) {
    if (device.is_host()) fail<InvalidArgument>("the device is cpu, and must be an accelerator");
    if (team_->spans_hosts()) {
      fail<Unsupported>(
          "a kernel cannot reach ranks on other hosts; split off those of this one, which is_local "
          "tells");
    }
    const std::uint64_t limit = nanoseconds_in(options.wait_limit);
    call.aim(Backend::of(device));
    call.agree();
    DeviceSide& side = connect_devices(call);
    SharedRegion& sync = side.collectives.kernel_sync;
    if (!sync) sync = make_sync(call, side);
    return gpu::Team{.format = gpu::detail::format_version,
                     .rank = rank(),
                     .size = size(),
                     .one_device = side.collectives.one_device ? 1U : 0U,
                     .timeout_nanoseconds = limit,
                     .directory = side.attachment.ranges()->directory(),
                     .control = side.attachment.watchdog().control(),
                     .sync = reinterpret_cast<Sync*>(sync->own)};
  });
}

}  // namespace tensorbus

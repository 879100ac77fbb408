#pragma once

#include <span>
#include <vector>

#include "group/call.hpp"
#include "group/device_side.hpp"

namespace tensorbus::group {

/// Makes sure, after an open() of a call on devices, that each rank's can reach the others'. The
/// first time it takes steps, which end what the ranks had posted.
DeviceSide& connect_devices(Call& call);

/// The work that a collective queues on its stream, after its open().
///
/// No rank queues a wait until all have queued what it waits for. So ranks that share a stream, a
/// hardware queue or a context cannot block each other, whatever synchronises the device.
class QueuedCall : Immovable {
 public:
  static constexpr std::int64_t scratch_bytes = 64 * mebibyte;

  explicit QueuedCall(Call& call);

  /// Each rank's copy of the team's scratch memory. It may take steps.
  [[nodiscard]] std::vector<std::byte*> scratch();

  [[nodiscard]] bool is_on_one_device() const noexcept { return side_.collectives.one_device; }

  void barrier();
  /// Those that have no bytes, or are already in place, are left out.
  void move(std::vector<Move> moves) const;
  void fold(const Operands& operands, DType dtype, ReduceOp op) const;
  void finish();

 private:
  Call& call_;
  DeviceSide& side_;
  const Queue& queue_;
};

}  // namespace tensorbus::group

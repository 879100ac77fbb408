#pragma once

#include <memory>
#include <vector>

#include "group/attachment.hpp"
#include "group/heap.hpp"

namespace tensorbus::group {

/// What one rank of a team has on its accelerator. Any rank can make it alone.
struct DeviceSide {
  /// What only the holder of the collective turn touches.
  struct Collectives {
    /// Every rank's device can reach every other's.
    bool connected = false;
    bool one_device = false;
    bool parity = false;
    Mark last{};
    std::unique_ptr<Heap> heap{};
    /// These are made when first needed.
    SharedRegion scratch{};
    SharedRegion kernel_sync{};
  };

  /// What only the holder of the turn to send to a rank, or to receive from it, touches.
  struct End {
    Mark last{};
    /// The sender's memory, once a message has had to be staged.
    Memory staging{};
  };

  Attachment& attachment;
  /// They last until the device's work has ended, for a stream may still wait on them.
  std::shared_ptr<const Semaphores> semaphores;
  Collectives collectives{};
  std::vector<End> sending{};
  std::vector<End> receiving{};
};

/// The same memory, which then outlasts the work that its device has queued when it is dropped.
template <class T>
[[nodiscard]] std::shared_ptr<T> lasting(Backend& backend, const std::shared_ptr<T>& object) {
  return {outlive_device_work(backend, object), object.get()};
}

}  // namespace tensorbus::group

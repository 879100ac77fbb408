#pragma once

#include <memory>

#include "channel/ring.hpp"
#include "memory/host_access.hpp"

namespace tensorbus {

/// A writer's cursor, moved to a device so that kernels, and replays of them, can advance it.
class DeviceCursor : Immovable {
 public:
  DeviceCursor(Backend& backend, const Ring& ring, const kernels::tb_ring_cursor& cursor);

  [[nodiscard]] Backend& backend() const noexcept { return backend_; }
  [[nodiscard]] std::byte* ring() const noexcept { return ring_.on_device(); }
  [[nodiscard]] void* state() const noexcept { return state_.get(); }

  /// Waits for the whole device, because a graph may be replayed on any stream.
  [[nodiscard]] kernels::tb_ring_cursor fetch() const;
  void store(const kernels::tb_ring_cursor& cursor) const;
  /// Kernels that start after this send nothing.
  void end(std::uint32_t ending) const;

 private:
  void copy(void* to, const void* from, std::size_t bytes, tb_direction direction) const;

  Backend& backend_;
  HostAccess ring_;
  Stream stream_;
  std::shared_ptr<void> state_;
};

}  // namespace tensorbus

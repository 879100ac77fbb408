#pragma once

#include <vector>

#include "memory/reduction.hpp"
#include "memory/tile_table.hpp"

namespace tensorbus {

/// Queues a transfer within one accelerator, or a plain one between it and pinned memory.
void queue_on_device(const Transfer& transfer, const Bases& bases, void* stream);

/// The pieces that one program runs on one accelerator.
class DeviceWork {
 public:
  /// Pieces that are queued together: in one launch, unless they are few or the device cannot.
  struct Group {
    std::vector<Transfer> singly{};
    const LoadedKernel* kernel = nullptr;
    TileTable::Range tiles{};
  };

  /// Up to this many plain transfers cost less as calls to the driver than a table does.
  static constexpr std::size_t few = 16;

  explicit DeviceWork(Backend& backend) noexcept : backend_(backend), table_(backend) {}

  [[nodiscard]] Backend& backend() const noexcept { return backend_; }

  /// The transfers lie within the device. Throws if it cannot do one of them.
  [[nodiscard]] Group compile(std::span<const Transfer> transfers);

  [[nodiscard]] bool can_do(const Reduction& reduction) const;
  /// It can do each of these, and there is at least one.
  [[nodiscard]] Group compile(std::span<const Reduction> reductions);

  /// Checks the bases, and sends what the device must know of them. Nothing is compiled later.
  void prepare(std::span<std::byte* const> bases, void* stream);
  void queue(const Group& group, const Bases& bases, void* stream) const;

 private:
  void require_alignment(const Transfer& transfer, std::int64_t to, std::int64_t from);

  Backend& backend_;
  TileTable table_;
  /// For each base, the bits of its address that must be zero.
  std::vector<std::uint8_t> alignment_masks_;
};

/// Waits for a stream when it goes, so that an exception cannot free memory under queued copies.
class StreamGuard : Immovable {
 public:
  StreamGuard(Backend& backend, void* stream) noexcept : backend_(backend), stream_(stream) {}
  ~StreamGuard() {
    if (!finished_) backend_.release(&tb_plugin::synchronize_stream, stream_);
  }

  void finish() {
    backend_.call(&tb_plugin::synchronize_stream, stream_);
    finished_ = true;
  }

 private:
  Backend& backend_;
  void* stream_;
  bool finished_ = false;
};

}  // namespace tensorbus

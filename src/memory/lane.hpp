#pragma once

#include <array>
#include <memory>

#include "base/limits.hpp"
#include "device/event.hpp"
#include "memory/transfer.hpp"

namespace tensorbus {

/// One thread's way to and from an accelerator: a stream, and two pinned buffers so that one is
/// filled while the other is in flight.
class Lane : Immovable {
 public:
  /// The most that one piece may read. Loading is a fifth slower with half as much, or twice.
  static constexpr std::int64_t piece_bytes = mebibyte;

  /// Lanes are kept for the next caller, because pinned memory is slow to allocate. Giving one back
  /// waits for its work.
  [[nodiscard]] static std::shared_ptr<Lane> borrow(Backend& backend);

  explicit Lane(Backend& backend);

  /// Host memory of piece_bytes, free for the caller to fill and then pass to upload().
  [[nodiscard]] Place next_buffer();
  /// Queues a transfer from the last next_buffer() to this device.
  void upload(const Transfer& piece);
  /// Gathers a piece's source, on this device, into host memory, and waits for it.
  void download(const Transfer& piece, Place buffer);
  /// Waits for all that is queued.
  void finish();

 private:
  struct Slot {
    explicit Slot(Backend& backend);

    std::shared_ptr<void> buffer;
    Event free;
  };

  [[nodiscard]] Place scratch();

  Backend& backend_;
  Stream stream_;
  std::array<Slot, 2> slots_;
  std::size_t current_ = 0;
  std::shared_ptr<void> scratch_;
};

}  // namespace tensorbus

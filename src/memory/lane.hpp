#pragma once

#include <array>
#include <map>
#include <memory>

#include "base/limits.hpp"
#include "device/event.hpp"

namespace tensorbus {

/// One thread's way to and from an accelerator: a stream, and two pinned buffers so that one is
/// filled while the other is in flight.
class Lane : Immovable {
 public:
  /// The most that one piece may read. Loading is a fifth slower with half as much, or twice.
  static constexpr std::int64_t piece_bytes = mebibyte;

  /// Host memory of piece_bytes.
  class Buffer {
   public:
    explicit Buffer(Backend& backend);

    [[nodiscard]] std::byte* address() const noexcept {
      return static_cast<std::byte*>(memory_.get());
    }

   private:
    friend Lane;

    std::shared_ptr<void> memory_;
    Event free_;
  };

  /// Lanes are kept for the next caller, because pinned memory is slow to allocate. Giving one back
  /// waits for its work.
  [[nodiscard]] static std::shared_ptr<Lane> borrow(Backend& backend);

  explicit Lane(Backend& backend);

  [[nodiscard]] void* stream() const noexcept { return stream_.handle(); }
  /// Device memory of piece_bytes, for work on this lane's stream.
  [[nodiscard]] std::byte* scratch();

  /// The buffers take turns. This waits until the next one's last upload has ended.
  [[nodiscard]] Buffer& next_buffer();
  /// Queues a copy from one of this lane's buffers to its device.
  void upload(std::byte* to, Buffer& from, std::int64_t bytes);
  /// Queues a copy from its device to the host. The event serves until the next download but one.
  [[nodiscard]] const Event& download(std::byte* to, const std::byte* from, std::int64_t bytes);
  /// Waits for all that is queued.
  void finish();

 private:
  Backend& backend_;
  Stream stream_;
  std::array<Buffer, 2> buffers_;
  std::array<Event, 2> arrivals_;
  std::size_t buffers_taken_ = 0;
  std::size_t downloads_ = 0;
  std::shared_ptr<void> scratch_;
};

/// One thread's lanes, borrowed as it meets each device.
class Lanes {
 public:
  [[nodiscard]] Lane& to(Backend& backend);
  void finish();

 private:
  std::map<Backend*, std::shared_ptr<Lane>> lanes_;
};

}  // namespace tensorbus

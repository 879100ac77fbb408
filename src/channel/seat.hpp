#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "channel/ring.hpp"
#include "os/fork.hpp"

namespace tensorbus {

/// A reader's place on a ring, which lasts until its last message has gone. Messages may go in any
/// order, and the writer learns of those before the oldest that is still held.
class Seat : Immovable {
 public:
  /// `on_consumed` hears of each rise of consumed(), in order, and does not throw.
  Seat(std::shared_ptr<const Ring> ring, std::size_t index, os::Descriptor lock,
       std::function<void(std::uint64_t)> on_consumed = {});

  [[nodiscard]] bool is_here() const noexcept { return birthplace_.is_this_process(); }
  /// The first message that has not been released.
  [[nodiscard]] std::uint64_t consumed();
  void release(std::uint64_t message) noexcept;

 private:
  std::shared_ptr<const Ring> ring_;
  kernels::tb_ring_seat& shared_;
  os::Descriptor lock_;
  os::Birthplace birthplace_;
  std::mutex mutex_;
  std::uint64_t consumed_;
  /// By slot: released ahead of an older message.
  std::vector<bool> early_;
  std::function<void(std::uint64_t)> on_consumed_;
};

namespace detail {

/// The inside of a Message. Its header has been checked.
struct Delivery : Immovable {
  ~Delivery() {
    if (seat) seat->release(header.ticket - 1);
  }

  /// Throws in a forked child, which has no mapping of it.
  [[nodiscard]] std::span<const std::byte> payload() const;

  std::shared_ptr<Seat> seat;
  kernels::tb_slot_header header{};
  const std::byte* data = nullptr;
};

}  // namespace detail

using detail::Delivery;

}  // namespace tensorbus

#pragma once

#include "group/buffer.hpp"
#include "group/device_side.hpp"

namespace tensorbus::group {

/// One end of a message between two devices, after its envelope. The receiver pulls each piece
/// between two barriers of their streams. As in a QueuedCall, neither queues a wait until the other
/// has queued what ends it, so the hosts go in steps.
class QueuedMessage : Immovable {
 public:
  QueuedMessage(Team& team, const Buffer& buffer, int peer, bool sends, const CallOptions& options);

  [[nodiscard]] Venue venue() const { return venue_of(queue_); }
  /// Tells the receiver where the source lies.
  void accept(Location location);
  /// Does what it can now, and returns whether that was anything.
  bool advance();
  [[nodiscard]] bool is_done() const noexcept { return phase_ == Phase::done; }

 private:
  enum class Phase : std::uint8_t { answer, lend, borrow, stage, pull, finish_piece, done };

  /// False if it must be tried again.
  bool act();
  void answer();
  bool lend();
  void borrow();
  void stage();
  void pull();
  void finish_piece();
  void step_to(Phase next) noexcept;

  void signal(bool parity) const;
  void await(bool parity) const;
  [[nodiscard]] std::int64_t piece_bytes() const noexcept;

  Team& team_;
  const Buffer& buffer_;
  int peer_;
  bool sends_;
  Duration timeout_;
  DeviceSide& side_;
  DeviceSide::End& end_;
  Queue queue_;
  Pipe& pipe_;
  std::atomic<std::uint64_t>& own_steps_;
  const std::atomic<std::uint64_t>& others_steps_;
  Phase phase_ = Phase::answer;
  Answer answer_ = Answer::direct;
  std::int64_t moved_ = 0;
  /// The receiver's, for a source in symmetric memory.
  SharedRegion region_;
  const std::byte* source_ = nullptr;
};

}  // namespace tensorbus::group

// The two ends of a message between two ranks. Neither ever waits, so one thread can drive both.
#pragma once

#include <cstdint>

#include "group/queued_message.hpp"

namespace tensorbus::group {

/// What the two have in common.
class Passage : Immovable {
 public:
  [[nodiscard]] int peer() const noexcept { return peer_; }
  [[nodiscard]] bool is_done() const noexcept { return stage_ == Stage::done; }
  /// If so, the pipe is out of order unless it ends.
  [[nodiscard]] bool has_begun() const noexcept { return stage_ != Stage::envelope; }

 protected:
  enum class Stage : std::uint8_t { envelope, answer, bytes, queued, done };

  Passage(Team& team, const Buffer& buffer, int peer, bool sends, const CallOptions& options);

  bool advance_queued();

  /// Calls move() with the stretch of the ring for as many of the next bytes as `limit` allows.
  template <class Move>
  bool move_bytes(std::int64_t limit, Move move);
  /// Shows the peer this end's position. One on another host also gets the ring's bytes from
  /// `from`.
  void publish(std::atomic<std::int64_t>& own, std::int64_t from) const noexcept;

  Team& team_;
  Buffer buffer_;
  int peer_;
  Turn turn_;
  Pipe& pipe_;
  Signature signature_;
  Stage stage_ = Stage::envelope;
  std::int64_t position_;
  std::int64_t moved_ = 0;
  /// Takes over after the envelope, if the tensor is on a device.
  std::unique_ptr<QueuedMessage> queued_;
};

class Outgoing : public Passage {
 public:
  Outgoing(Team& team, const Tensor& source, int to, const CallOptions& options);

  /// Does what it can now, and returns whether that was anything.
  bool advance();

 private:
  [[nodiscard]] std::int64_t room(std::int64_t wanted);
  bool write_envelope();
  bool read_answer();
  bool write_bytes();

  Found found_;
};

class Incoming : public Passage {
 public:
  Incoming(Team& team, const Tensor& destination, int from, const CallOptions& options);

  bool advance();

 private:
  [[nodiscard]] std::int64_t waiting() const;
  bool read_envelope();
  void fetch(Location location);
};

}  // namespace tensorbus::group

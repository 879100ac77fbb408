#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "channel/interruption.hpp"
#include "channel/seat.hpp"
#include "sync/sentinel.hpp"

namespace tensorbus {

/// What a reader gets from the channel's name.
struct Attachment {
  std::shared_ptr<const Ring> ring;
  std::size_t index = 0;
  std::shared_ptr<Seat> seat;
  std::shared_ptr<const sync::Liveness> writer;
  std::int32_t writer_pid = 0;
  /// Called once every reader has seen the end. It also keeps the name through a keeper's death.
  std::function<void()> on_spent;
  /// Says why it has ended, if the ring only mirrors one on another host.
  std::function<Error()> ending{};
};

namespace detail {

/// The inside of a Reader.
class Receiver : Immovable {
 public:
  Receiver(std::string name, Attachment attachment);

  [[nodiscard]] const std::string& name() const noexcept { return name_; }

  /// Fills in the next message. False if the time passes first.
  [[nodiscard]] bool receive(Delivery& delivery, Duration timeout);
  [[noreturn]] void fail_timed_out();

  enum class Outlook : std::uint8_t { nothing, message, end };
  /// What receive() would find. Unlike that, it does not count as seeing the end.
  [[nodiscard]] Outlook look();
  void mark_end_seen();
  /// What receive() throws at the end.
  [[nodiscard]] Error ending() const;
  [[nodiscard]] const Ring& ring() const noexcept { return ring_; }
  /// The number of the next message.
  [[nodiscard]] std::uint64_t next() const noexcept { return next_; }

  [[nodiscard]] int descriptor();
  [[nodiscard]] std::uint64_t dropped() const;
  void close();

 private:
  class Turn;

  [[nodiscard]] bool has_message() const noexcept { return ring_.is_announced(next_.load()); }
  [[nodiscard]] bool has_ended() const noexcept;
  void take(Delivery& delivery);
  [[nodiscard]] bool wait(Duration timeout);
  [[noreturn]] void fail_ended();

  /// Silences the doorbell and asks for it to be rung. False if there is no need to wait.
  [[nodiscard]] bool arm();
  void ring_own_doorbell() const noexcept;
  void keep_descriptor_true();
  void post_sentinel();
  [[nodiscard]] std::function<Duration(sync::Life)> sentinel_round(bool polls);

  std::string name_;
  Attachment attached_;
  const Ring& ring_;
  os::Birthplace birthplace_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> closed_{false};
  std::atomic<std::uint64_t> next_;
  /// The user polls the doorbell.
  std::atomic<bool> polled_{false};
  Interruption interruption_;
  // The turn guards the rest.
  bool ringing_ = false;
  bool sentinel_polls_ = false;
  std::optional<sync::Sentinel> sentinel_;
};

}  // namespace detail

using detail::Receiver;

}  // namespace tensorbus

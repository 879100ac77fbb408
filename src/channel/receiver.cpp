#include "channel/receiver.hpp"

#include <sys/eventfd.h>

#include "base/error.hpp"
#include "os/futex.hpp"
#include "sync/spin.hpp"

namespace tensorbus::detail {

using Clock = Deadline::Clock;

/// One thread's use of the reader.
class Receiver::Turn : Immovable {
 public:
  Turn(Receiver& receiver, Duration timeout) : busy_(receiver.busy_), time_left_(timeout) {
    const auto take = [this] { return !busy_.exchange(true, std::memory_order_acquire); };
    taken_ = take();
    // A signal handler would wait for its own thread.
    if (taken_ || receiver.interruption_.is_on_this_thread()) return;
    const Deadline deadline = Deadline::after(timeout);
    taken_ = sync::spin(timeout, take) || poll_until(deadline, take);
    time_left_ = deadline.remaining();
  }
  ~Turn() {
    if (taken_) busy_.store(false, std::memory_order_release);
  }

  explicit operator bool() const noexcept { return taken_; }
  [[nodiscard]] Duration time_left() const noexcept { return time_left_; }

 private:
  std::atomic<bool>& busy_;
  Duration time_left_;
  bool taken_ = false;
};

Receiver::Receiver(std::string name, Attachment attachment)
    : name_(std::move(name)),
      attached_(std::move(attachment)),
      ring_(*attached_.ring),
      next_(attached_.seat->consumed()) {}

bool Receiver::has_ended() const noexcept {
  return ring_.ending() != TB_RING_OPEN || attached_.writer->state() != sync::Life::alive;
}

bool Receiver::receive(Delivery& delivery, Duration timeout) {
  birthplace_.check();
  Deadline::check(timeout);
  const Turn turn(*this, timeout);
  if (closed_) fail<Closed>("the reader is closed");
  if (!turn && interruption_.is_on_this_thread()) {
    fail<InvalidArgument>("a signal handler has interrupted a receive; it can only close");
  }
  if (!turn) return false;
  timeout = turn.time_left();
  // A short message reaches into its slot's second line, which then comes along with the first.
  const void* second_line = ring_.slot(next_).payload + 16;
  const bool arrived = sync::spin(timeout,
                                  [&] {
                                    __builtin_prefetch(second_line);
                                    return has_message();
                                  }) ||
                       wait(timeout);
  if (arrived) take(delivery);
  if (polled_.load(std::memory_order_relaxed)) keep_descriptor_true();
  return arrived;
}

void Receiver::take(Delivery& delivery) {
  const std::uint64_t message = next_.load(std::memory_order_relaxed);
  const kernels::tb_ring_slot& slot = ring_.slot(message);
  const kernels::tb_ring_shape& shape = ring_.shape();
  const kernels::tb_slot_header& header = delivery.header = slot.header;
  const std::uint64_t offset = header.in_slot != 0 ? 0 : header.position % shape.area_bytes;
  const std::uint64_t room = header.in_slot != 0 ? TB_SLOT_PAYLOAD : shape.area_bytes - offset;
  if (header.ticket != message + 1 || header.bytes > room || offset % 64 != 0 ||
      header.content > TB_CONTENT_STEP ||
      (header.content == TB_CONTENT_STEP) != ring_.has_steps()) {
    fail<Corrupt>("the slot of message {} is damaged", message);
  }
  delivery.data = header.in_slot != 0 ? reinterpret_cast<const std::byte*>(slot.payload)
                                      : ring_.at(shape.area_at + offset);
  // These then come side by side, and the processor's own prefetcher takes over from there.
  for (std::uint64_t at = 0; at < std::min<std::uint64_t>(header.bytes, 2048); at += 64) {
    __builtin_prefetch(delivery.data + at);
  }
  delivery.seat = attached_.seat;
  next_.store(message + 1, std::memory_order_relaxed);
}

bool Receiver::wait(Duration timeout) {
  const Deadline deadline = Deadline::after(timeout);
  const Clock::time_point start = Clock::now();
  for (Clock::time_point checked = start;;) {
    // In this order, because a writer announces its last message before it ends.
    const bool ended = has_ended();
    if (has_message()) return true;
    if (closed_) fail<Closed>("the reader is closed");
    if (ended) fail_ended();
    if (deadline.expired()) return false;
    if (!arm()) continue;
    Duration pause = longest_sleep(deadline);
    const bool polls = shared(ring_.header().unannounced).load() != 0;
    if (polls) pause = std::min(pause, polling_pause(Clock::now() - start));
    os::sleep_until_readable(ring_.doorbell(attached_.index), pause);
    if (has_message()) return true;
    if (polls && Clock::now() - checked < interrupt_period) continue;
    checked = Clock::now();
    interruption_.allow();
    if (closed_) fail<Closed>("the reader is closed");
  }
}

bool Receiver::arm() {
  eventfd_t rings = 0;
  ::eventfd_read(ring_.doorbell(attached_.index), &rings);
  ringing_ = false;
  shared(ring_.seat(attached_.index).sleeps).store(1);
  shared(ring_.header().a_reader_sleeps).exchange(1);  // See Ring::announce.
  post_sentinel();
  return !has_message() && !has_ended() && !closed_;
}

void Receiver::ring_own_doorbell() const noexcept {
  ::eventfd_write(ring_.doorbell(attached_.index), 1);
}

// While messages keep coming the doorbell is left ringing, which takes no system call.
void Receiver::keep_descriptor_true() {
  if (!has_message() && arm()) return;
  if (!std::exchange(ringing_, true)) ring_own_doorbell();
}

void Receiver::post_sentinel() {
  const bool polls = polled_ && shared(ring_.header().unannounced).load() != 0;
  if (sentinel_ && polls == sentinel_polls_) return;
  sentinel_.emplace(*attached_.writer, sentinel_round(polls));
  sentinel_polls_ = polls;
}

// Where a kernel sends and the user polls the doorbell, the sentinel rings it in the kernel's
// place.
std::function<Duration(sync::Life)> Receiver::sentinel_round(bool polls) {
  return [this, polls, seen = next_.load(), since = Clock::now()](sync::Life life) mutable {
    const auto sleeps = shared(ring_.seat(attached_.index).sleeps);
    const bool due = polls && (has_message() || has_ended()) && sleeps.exchange(0) != 0;
    if (due || life != sync::Life::alive) ring_own_doorbell();
    if (due || std::exchange(seen, next_) != next_) since = Clock::now();
    return polls ? polling_pause(Clock::now() - since) : forever;
  };
}

void Receiver::mark_end_seen() {
  if (shared(ring_.seat(attached_.index).saw_end).exchange(1) != 0) return;
  for (std::size_t reader = 0; reader < ring_.shape().readers; ++reader) {
    if (shared(ring_.seat(reader).saw_end).load() == 0) return;
  }
  attached_.on_spent();
}

Receiver::Outlook Receiver::look() {
  const Turn turn(*this, forever);
  const bool ended = has_ended();
  if (has_message()) return Outlook::message;
  if (ended) return Outlook::end;
  keep_descriptor_true();
  return Outlook::nothing;
}

Error Receiver::ending() const {
  if (attached_.ending) return attached_.ending();
  const std::string drops =
      ring_.dropped() == 0 ? "" : text(", having dropped {} messages", ring_.dropped());
  if (ring_.ending() == TB_RING_CLOSED) {
    return Error(text("its writer has closed it{}", drops), ErrorKind::closed);
  }
  const auto fault = ring_.fault();
  const char* fate = ring_.ending() == TB_RING_ABORTED ? "aborted it" : "died without closing it";
  return Error(text("its writer (process {}) {}", attached_.writer_pid,
                    fault ? text("failed: {}", fault->what()) : fate + drops),
               ErrorKind::peer_died);
}

void Receiver::fail_ended() {
  mark_end_seen();
  if (polled_ && !std::exchange(ringing_, true)) ring_own_doorbell();
  const Error error = ending();
  fail_as(error.kind(), error.what());
}

void Receiver::fail_timed_out() {
  const std::uint64_t held = next_ - shared(ring_.seat(attached_.index).consumed).load();
  if (held == 0 || shared(ring_.header().writer_sleeps).load() == 0) {
    fail<Timeout>("no message came in time");
  }
  fail<Timeout>(
      "no message came in time: the writer has no room, and this reader still holds the one that "
      "it received {} messages ago; release it, or raise the capacity",
      held);
}

int Receiver::descriptor() {
  birthplace_.check();
  if (!polled_.exchange(true)) {
    // If another thread is receiving, it sees the flag, or else this rings once for nothing.
    const Turn turn(*this, Duration::zero());
    if (turn && !closed_) {
      keep_descriptor_true();
    } else {
      ring_own_doorbell();
    }
  }
  return ring_.doorbell(attached_.index);
}

std::uint64_t Receiver::dropped() const {
  birthplace_.check();
  return ring_.dropped();
}

void Receiver::close() {
  if (!birthplace_.is_this_process() || closed_.exchange(true)) return;
  ring_own_doorbell();
  const Turn turn(*this, forever);
  sentinel_.reset();
  ring_own_doorbell();
  attached_.seat.reset();
  attached_.on_spent = nullptr;
  attached_.ending = nullptr;
}

}  // namespace tensorbus::detail

#include "channel/sender.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "os/futex.hpp"
#include "sync/spin.hpp"

namespace tensorbus::detail {

Sender::Sender(std::string name, const WriterOptions& options, bool has_steps,
               std::shared_ptr<keeper::Watcher> watcher)
    : name_(std::move(name)), ring_(options, has_steps), watcher_(std::move(watcher)) {}

Sender::~Sender() {
  try {
    if (std::uncaught_exceptions() <= exceptions_) close();
  } catch (const std::exception& error) {
    log(error.what());
  }
  abort();
  if (device_) static_cast<void>(outlive_device_work(device_->backend(), device_));
}

const Ring& Sender::ring() const {
  birthplace_.check();
  return ring_;
}

void Sender::check() const {
  if (ring().ending() == TB_RING_OPEN) return;
  if (const auto fault = ring_.fault()) {
    fail_as(fault->kind(), text("{}, which ended the channel", fault->what()));
  }
}

void Sender::check_size(std::uint64_t bytes) const {
  if (bytes <= ring_.shape().capacity) return;
  fail<InvalidArgument>("it needs {} bytes, and the channel's capacity is {}", bytes,
                        ring_.shape().capacity);
}

bool Sender::is_held_here() const noexcept {
  return holder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
}

bool Sender::try_take_turn() {
  Use use = Use::free;
  if (use_.compare_exchange_strong(use, Use::sending, std::memory_order_acquire)) {
    holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    return true;
  }
  if (use == Use::ended) fail<Closed>("the writer is closed");
  if (!is_held_here()) return false;
  if (use == Use::lent) {
    fail<InvalidArgument>("this thread has a claim on it; commit or abort that first");
  }
  fail<InvalidArgument>("a signal handler has interrupted a send; it can only close or abort");
}

Duration Sender::wait_for_turn(Duration timeout) {
  if (try_take_turn()) return timeout;
  const auto take = [this] { return try_take_turn(); };
  const Deadline deadline = Deadline::after(timeout);
  if (sync::spin(timeout, take) || poll_until(deadline, take)) return deadline.remaining();
  fail<Timeout>("another thread is still sending");
}

std::size_t Sender::look_for_room(std::size_t bytes) {
  std::uint64_t oldest = cursor_.written;
  std::size_t slowest = 0;
  for (std::size_t reader = 0; reader < ring_.shape().readers; ++reader) {
    const std::uint64_t consumed =
        shared(ring_.seat(reader).consumed).load();  // Acquire: "consumed"
    if (cursor_.written - consumed > ring_.shape().slots) {
      fail<Corrupt>("{} has damaged its seat", ring_.show_reader(reader));
    }
    if (consumed < oldest) std::tie(oldest, slowest) = std::pair(consumed, reader);
  }
  const bool empty = oldest == cursor_.written;
  kernels::tb_ring_learn(&cursor_, &ring_.shape(), bytes, oldest,
                         empty ? 0 : ring_.slot(oldest).header.position);
  return slowest;
}

// While the readers keep up, only the start of the area is used, so it stays in the caches.
void Sender::rewind_if_empty(std::size_t bytes) {
  const kernels::tb_ring_shape& shape = ring_.shape();
  look_for_room(bytes);
  const std::uint64_t offset = cursor_.position % shape.area_bytes;
  if (offset != 0 && cursor_.written_limit == cursor_.written + shape.slots) {
    cursor_.position += shape.area_bytes - offset;
    cursor_.position_limit = cursor_.position + shape.area_bytes;
  }
  next_rewind_ = cursor_.position + shape.area_bytes / 16;
}

bool Sender::wait_for_room(std::size_t bytes, Duration timeout) {
  std::size_t slowest = 0;
  const auto fits = [&] {
    slowest = look_for_room(bytes);
    return kernels::tb_ring_fits(&cursor_, &ring_.shape(), bytes);
  };
  if (ring_.shape().drops != 0) return fits();
  if (sync::spin(timeout, fits)) return true;
  const std::uint32_t& flag = ring_.header().writer_sleeps;
  for (const Deadline deadline = Deadline::after(timeout);; check_interrupt()) {
    if (use_ == Use::ended) fail<Closed>("the writer is closed");
    shared(flag).store(1);
    if (fits()) return true;
    check();
    if (ending_) fail<Closed>("the writer is closed");
    if (deadline.expired()) {
      fail<Timeout>("it is full: {} has not consumed {} messages", ring_.show_reader(slowest),
                    cursor_.written - shared(ring_.seat(slowest).consumed).load());
    }
    // A reader that was killed while waking this left the flag clear, and no wake.
    os::futex_wait(flag, 1, std::min<Duration>(longest_sleep(deadline), std::chrono::seconds(1)));
  }
}

std::unique_ptr<Event> Sender::event_after(const std::optional<Stream>& stream) {
  if (!stream || stream->device().is_host()) return nullptr;
  Backend& backend = Backend::of(stream->device());
  if (is_capturing(backend, stream->handle())) {
    fail<Unsupported>(
        "its stream is capturing a graph, and no replay would send it; only a step of device "
        "tensors can be captured");
  }
  auto event = std::make_unique<Event>(backend);
  event->record(stream->handle());
  if (!courier_) courier_.emplace(ring_);
  return event;
}

bool Sender::stop_sending() {
  ending_ = true;
  for (Use use = use_; use != Use::ended; use = use_) {
    const bool must_wait = use == Use::sending && !is_held_here();
    if (!must_wait && use_.compare_exchange_strong(use, Use::ended)) return true;
    ring_.wake_writer();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return false;
}

void Sender::close() {
  if (!birthplace_.is_this_process() || !stop_sending()) return;
  try {
    if (courier_) courier_->drain();
    if (device_) wait_for_device(device_->backend());
    if (device_) device_->end(TB_RING_CLOSED);
  } catch (...) {
    ring_.end(TB_RING_ABORTED);
    throw;
  }
  ring_.end(TB_RING_CLOSED);
  check();
}

void Sender::abort() noexcept try {
  if (!birthplace_.is_this_process()) return;
  const bool first = stop_sending();
  ring_.end(TB_RING_ABORTED);
  if (first && device_) device_->end(TB_RING_ABORTED);
} catch (const std::exception& error) {
  log(error.what());
}

Sender::Turn::Turn(Sender& sender, Duration timeout) : sender_(sender) {
  Deadline::check(timeout);
  sender.check();
  timeout_ = sender.wait_for_turn(timeout);
}

Sender::Turn::~Turn() {
  sender_.holder_.store({}, std::memory_order_relaxed);
  if (!lent_) {
    // Only this thread can have ended it meanwhile.
    if (sender_.use_.load(std::memory_order_relaxed) == Use::ended) return;
    sender_.use_.store(Use::free, std::memory_order_release);
    return;
  }
  Use lent = Use::lent;
  sender_.use_.compare_exchange_strong(lent, Use::free);
}

std::span<std::byte> Sender::Turn::claim(std::size_t bytes) {
  sender_.check_size(bytes);
  kernels::tb_ring_cursor& cursor = sender_.cursor_;
  const kernels::tb_ring_shape& shape = sender_.ring_.shape();
  if (sender_.device_) {
    log("a send from the host waits for the device, because kernels send too");
    cursor = sender_.device_->fetch();
    sender_.check();
  }
  if (cursor.position > sender_.next_rewind_) sender_.rewind_if_empty(bytes);
  claimed_ = bytes;
  if (kernels::tb_ring_fits(&cursor, &shape, bytes) || sender_.wait_for_room(bytes, timeout_)) {
    return {sender_.ring_.at(kernels::tb_ring_payload_at(&cursor, &shape, bytes)), bytes};
  }
  discarded_ = std::make_shared<std::vector<std::byte>>(bytes);
  return *discarded_;
}

bool Sender::Turn::commit(std::size_t used, std::uint32_t content,
                          const std::optional<Stream>& stream) {
  // By a signal handler, while the message was being filled.
  if (sender_.use_.load(std::memory_order_relaxed) == Use::ended) {
    fail<Closed>("the writer is closed");
  }
  const Ring& ring = sender_.ring_;
  kernels::tb_ring_cursor& cursor = sender_.cursor_;
  if (discarded_) {
    kernels::tb_ring_drop(&cursor);
    shared(ring.header().dropped).store(cursor.dropped);
  } else {
    std::unique_ptr<Event> event = sender_.event_after(stream);
    const std::uint64_t message = cursor.written;
    const auto header = kernels::tb_ring_advance(&cursor, &ring.shape(), claimed_, used, content);
    constexpr std::size_t after_ticket = offsetof(kernels::tb_slot_header, sequence);
    std::memcpy(reinterpret_cast<std::byte*>(&ring.slot(message)) + after_ticket,
                reinterpret_cast<const std::byte*>(&header) + after_ticket,
                sizeof header - after_ticket);
    shared(ring.header().written).store(cursor.written, std::memory_order_relaxed);
    if (event) {
      sender_.courier_->announce_after(std::move(event), message);
    } else {
      ring.announce(message);
    }
  }
  if (sender_.device_) sender_.device_->store(cursor);
  return !discarded_;
}

void Sender::Turn::lend() noexcept {
  lent_ = true;
  sender_.use_.store(Use::lent, std::memory_order_release);
}

void Sender::Turn::take_back() {
  sender_.check();
  Use lent = Use::lent;
  if (!sender_.use_.compare_exchange_strong(lent, Use::sending)) {
    fail<Closed>("the writer is closed");
  }
  sender_.holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  lent_ = false;
}

std::shared_ptr<const void> Sender::Turn::memory() const {
  if (discarded_) return discarded_;
  return sender_.ring_.segment();
}

const std::shared_ptr<DeviceCursor>& Sender::Turn::on_device(Backend& backend) {
  std::shared_ptr<DeviceCursor>& device = sender_.device_;
  if (!device) {
    device = std::make_shared<DeviceCursor>(backend, sender_.ring_, sender_.cursor_);
    shared(sender_.ring_.header().unannounced).store(1);
    sender_.ring_.wake_readers();
  }
  if (&device->backend() == &backend) return device;
  fail<InvalidArgument>("it is on {}, and this writer sends from {}", backend.name(),
                        device->backend().name());
}

}  // namespace tensorbus::detail

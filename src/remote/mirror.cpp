#include "remote/mirror.hpp"

#include <sys/socket.h>

#include <bit>
#include <cstring>
#include <future>

#include "net/background.hpp"
#include "os/threads.hpp"

namespace tensorbus::remote {
namespace {

/// So many may be lost or late before the host counts as gone.
constexpr int pulses_in_patience = 4;

class Mirror final : public net::Background {
 public:
  Mirror(std::shared_ptr<Wire> wire, std::string address, const Attached& start, bool has_steps)
      : wire_(std::move(wire)),
        address_(std::move(address)),
        ring_(os::make_unforked<Ring>(WriterOptions{.capacity = start.capacity}, has_steps)),
        next_(start.first) {
    shared(ring_->seat(0).consumed).store(next_);
    shared(ring_->header().dropped).store(start.dropped);
    thread_ = os::start_thread("tensorbus-mirror", [this] { run(); });
    has_started_.get_future().wait();
  }
  ~Mirror() override { stop(); }

  void stop() noexcept override {
    if (!birthplace_.is_this_process() || !thread_.joinable()) return;
    ::shutdown(wire_->link().control().socket(), SHUT_RDWR);
    thread_.join();
  }

  [[nodiscard]] const std::shared_ptr<const Ring>& ring() const noexcept { return ring_; }
  [[nodiscard]] const os::SharedDescriptor& liveness() const { return heartbeat_.descriptor(); }
  /// Once the ring has ended.
  [[nodiscard]] Error ending() const { return Error(end_.message, end_.error); }

  /// On the reader's own thread, so that the word is on its way before the reader goes on.
  void tell(const auto& message) noexcept try {
    const std::scoped_lock lock(telling_);
    wire_->link().control().queue(keeper::Frame::of(message));
    wire_->link().control().flush();
  } catch (const std::exception&) {  // the thread finds the connection gone too
  }

 private:
  void run() {
    heartbeat_.start();
    has_started_.set_value();
    try {
      while (!receive_batch()) {
      }
    } catch (const std::exception& error) {
      end_ = {ErrorKind::peer_died, text("{} has been lost: {}", address_, error.what())};
      if (const auto* known = dynamic_cast<const Corrupt*>(&error)) end_.error = known->kind();
      wire_->link().sever();
    }
    ring_->end(TB_RING_ABORTED);
    heartbeat_.stop();
  }

  /// Gives the bytes that came.
  std::size_t receive(std::span<std::byte> bytes) {
    const net::Transfer transfer = wire_->link().receive(bytes);
    const auto has_come = [&] {
      if (transfer.has_ended()) return true;
      const std::scoped_lock lock(telling_);
      wire_->link().control().flush();
      // The server says nothing more there, unless it gives up.
      if (const auto frame = wire_->link().control().receive()) frame->expect(Kind::failure);
      return false;
    };
    if (wire_->run_until(has_come, Deadline::after(wire_->patience()))) return transfer.bytes();
    fail<Timeout>("it has been silent for {:g} s", wire_->patience().count());
  }

  static void check_sum(std::span<const std::byte> bytes, std::string_view checksum) {
    if (net::checksum_of(bytes) == decode<std::uint64_t>(checksum)) return;
    fail<Corrupt>("a message was damaged on the way: its checksum differs");
  }

  /// True if it was the last.
  bool receive_batch() {
    const std::span room = std::as_writable_bytes(std::span(buffer_));
    const std::string_view whole(buffer_.data(), receive(room));
    const std::size_t bytes = whole.size() - std::min(whole.size(), sizeof(std::uint64_t));
    check_sum(room.first(bytes), whole.substr(bytes));
    auto batch = decode<Batch>(whole);
    shared(ring_->header().dropped).store(batch.dropped);
    for (const Parcel& parcel : batch.parcels) place(parcel);
    if (batch.end) end_ = std::move(*batch.end);
    return batch.end.has_value();
  }

  void place(const Parcel& parcel) {
    const auto header = std::bit_cast<kernels::tb_slot_header>(parcel.header);
    const kernels::tb_ring_shape& shape = ring_->shape();
    kernels::tb_ring_slot& slot = ring_->slot(next_);
    const std::uint64_t offset = header.position % shape.area_bytes;
    const std::span<std::byte> room =
        header.in_slot != 0
            ? std::as_writable_bytes(std::span(slot.payload))
            : std::span(ring_->at(shape.area_at + offset), shape.area_bytes - offset);
    const bool follows = header.bytes > Parcel::most_enclosed;
    if (header.ticket != next_ + 1 || header.bytes > room.size() ||
        next_ - shared(ring_->seat(0).consumed).load() >= shape.slots ||
        (follows ? receive(room.first(header.bytes)) : parcel.payload.size()) != header.bytes) {
      fail<Corrupt>("message {} is damaged", next_);
    }
    if (follows) check_sum(room.first(header.bytes), parcel.payload);
    if (!follows) std::memcpy(room.data(), parcel.payload.data(), header.bytes);
    std::memcpy(reinterpret_cast<std::byte*>(&slot) + sizeof header.ticket, &parcel.header[1],
                sizeof header - sizeof header.ticket);
    ring_->announce(next_++);
  }

  std::shared_ptr<Wire> wire_;
  std::string address_;
  std::shared_ptr<const Ring> ring_;
  std::uint64_t next_;
  std::vector<char> buffer_ = std::vector<char>(Batch::most_bytes);
  /// Written by the thread, before it ends the ring.
  keeper::Failure end_;
  /// It stands for the writer's.
  sync::Heartbeat heartbeat_;
  /// Guards the control connection.
  std::mutex telling_;
  os::Birthplace birthplace_;
  std::promise<void> has_started_;
  std::thread thread_;
};

}  // namespace

// The seat keeps the connection, so the index stays taken while a message is held.
std::shared_ptr<Receiver> mirror_channel(std::shared_ptr<Wire> wire, std::string address,
                                         Attach request, Duration timeout) {
  request.pulse_microseconds = to_microseconds(wire->patience() / pulses_in_patience);
  const auto start = wire->ask_for(request, timeout).as<Attached>();
  const auto mirror =
      net::start_background<Mirror>(std::move(wire), std::move(address), start, request.has_steps);
  const auto on_consumed = [mirror](std::uint64_t until) { mirror->tell(Consumed{until}); };
  return os::make_unforked<Receiver>(
      request.name, Attachment{.ring = mirror->ring(),
                               .seat = os::make_unforked<Seat>(mirror->ring(), std::size_t{0},
                                                               os::Descriptor(), on_consumed),
                               .writer = std::make_shared<sync::Liveness>(mirror->liveness()),
                               .on_spent = [mirror] { mirror->tell(SawEnd{}); },
                               .ending = [mirror] { return mirror->ending(); }});
}

}  // namespace tensorbus::remote

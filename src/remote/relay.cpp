#include "remote/relay.hpp"

#include <bit>
#include <deque>

#include "os/socket.hpp"

namespace tensorbus::remote {
namespace {

using Outlook = Receiver::Outlook;

/// The client's last words may come after UCX has found it gone.
constexpr Duration time_for_last_words = std::chrono::milliseconds(500);

class Relay : Immovable {
 public:
  Relay(Wire& wire, Receiver& receiver)
      : wire_(wire), receiver_(receiver), doorbell_(receiver.descriptor()) {}
  /// Without their seat they do not count as consumed.
  ~Relay() {
    for (Delivery& delivery : held_) delivery.seat.reset();
  }

  /// Waits for messages, but for no longer than the pulse, and sends what there is.
  void step(Duration pulse) {
    const auto has_news = [this] {
      listen();
      return !has_ended_ && receiver_.look() != Outlook::nothing;
    };
    wire_.run_until(has_news, Deadline::after(pulse), has_ended_ ? -1 : doorbell_);
    if (has_ended_) return;
    std::span<const std::byte> follower;
    std::string bytes = encode(collect(follower));
    bytes += encode(net::checksum_of(std::as_bytes(std::span(bytes))));
    send(std::as_bytes(std::span(bytes)));
    if (!follower.empty()) send(follower);
  }

  void hear_last_words() noexcept try {
    const Deadline deadline = Deadline::after(time_for_last_words);
    while (os::wait_for(wire_.link().control().socket(), POLLIN, deadline)) listen();
  } catch (const std::exception&) {  // the connection has ended
  }

 private:
  Batch collect(std::span<const std::byte>& follower) {
    Batch batch;
    for (std::size_t bytes = 0; bytes < Batch::most_bytes / 2 && follower.empty();) {
      const Outlook outlook = receiver_.look();
      if (outlook == Outlook::end) batch.end = end();
      if (outlook != Outlook::message) break;
      const Delivery& delivery = take();
      const std::span payload = delivery.payload();
      Parcel& parcel = batch.parcels.emplace_back();
      parcel.header = std::bit_cast<decltype(parcel.header)>(delivery.header);
      if (payload.size() > Parcel::most_enclosed) {
        follower = payload;
        parcel.payload = encode(net::checksum_of(payload));
      } else {
        parcel.payload.assign(reinterpret_cast<const char*>(payload.data()), payload.size());
      }
      bytes += sizeof parcel + parcel.payload.size();
    }
    batch.dropped = receiver_.dropped();
    return batch;
  }

  const Delivery& take() {
    Delivery& delivery = held_.emplace_back();
    if (!receiver_.receive(delivery, Duration::zero())) fail<Corrupt>("a message has vanished");
    return delivery;
  }

  keeper::Failure end() {
    has_ended_ = true;
    const Error error = receiver_.ending();
    return {error.kind(), error.what()};
  }

  // A reader that is stopped keeps its place, as on one host, so there is no deadline.
  void send(std::span<const std::byte> bytes) {
    const net::Transfer transfer = wire_.link().send(bytes);
    const auto has_gone = [&] {
      listen();
      return transfer.has_ended();
    };
    wire_.run_until(has_gone, Deadline::never());
  }

  void listen() {
    while (const auto frame = wire_.link().control().receive()) {
      if (frame->kind == SawEnd::kind && has_ended_) {
        receiver_.mark_end_seen();
        continue;
      }
      const std::uint64_t until = frame->as<Consumed>().until;
      while (!held_.empty() && held_.front().seat && held_.front().header.ticket <= until) {
        held_.pop_front();
      }
    }
  }

  Wire& wire_;
  Receiver& receiver_;
  int doorbell_;
  std::deque<Delivery> held_;
  bool has_ended_ = false;
};

}  // namespace

void relay_channel(Wire& wire, Receiver& receiver, Duration pulse) {
  Relay relay(wire, receiver);
  try {
    const auto capacity = static_cast<std::int64_t>(receiver.ring().shape().capacity);
    wire.tell(keeper::Frame::of(Attached{capacity, receiver.next(), receiver.dropped()}));
    while (true) relay.step(pulse);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::peer_died) relay.hear_last_words();
    throw PeerDied(error.what());
  }
}

}  // namespace tensorbus::remote

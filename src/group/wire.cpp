#include "group/wire.hpp"

#include <cstring>

namespace tensorbus::group {
namespace {

/// Up to this much is copied in behind the head, which costs less than a message of its own.
constexpr std::int64_t inline_bytes = 32 << 10;

std::uint64_t checksum_of(const Head& head) {
  return net::checksum_of(std::as_bytes(std::span(&head, 1)).subspan(sizeof head.checksum));
}

}  // namespace

Wire::Wire(std::shared_ptr<net::Port> port, keeper::Connection control, Deadline deadline)
    : link_(std::move(port), std::move(control), deadline),
      first_(sizeof(Head) + inline_bytes),
      receiving_(link_.receive(first_)) {}

void Wire::send(Head head, std::span<const std::byte> payload, std::shared_ptr<const void> owner) {
  head.payload_bytes = std::ssize(payload);
  head.payload_checksum = net::checksum_of(payload);
  head.checksum = checksum_of(head);
  const bool is_inline = head.payload_bytes <= inline_bytes;
  const auto head_bytes = std::as_bytes(std::span(&head, 1));
  Outgoing& message = outgoing_.emplace_back();
  message.first.reserve(sizeof head + (is_inline ? payload.size() : 0));
  message.first.assign(head_bytes.begin(), head_bytes.end());
  if (is_inline) message.first.insert(message.first.end(), payload.begin(), payload.end());
  message.of_first = link_.send(message.first);
  if (is_inline) return;
  message.owner = std::move(owner);
  message.of_rest = link_.send(payload);
}

bool Wire::advance(Reader& reader) {
  const auto has_ended = [](const net::Transfer& transfer) {
    return !transfer || transfer.has_ended();
  };
  bool moved = false;
  for (; receiving_.has_ended(); moved = true) head_ ? finish(reader) : take_head(reader);
  while (!outgoing_.empty() && has_ended(outgoing_[0].of_first) &&
         has_ended(outgoing_[0].of_rest)) {
    outgoing_.pop_front();
  }
  return moved;
}

void Wire::take_head(Reader& reader) {
  Head head;
  std::memcpy(&head, first_.data(), sizeof head);
  const bool is_inline = head.payload_bytes <= inline_bytes;
  const auto bytes = static_cast<std::size_t>(head.payload_bytes);
  if (head.checksum != checksum_of(head) || bytes > largest_payload ||
      receiving_.bytes() != sizeof head + (is_inline ? bytes : 0)) {
    fail<Corrupt>("a message's head was damaged on the way");
  }
  head_ = head;
  place_ = reader.place_for(head);
  std::byte* const behind_head = first_.data() + sizeof head;
  if (!place_ && !is_inline && lent_.size() < bytes) lent_.resize(bytes);
  payload_ = {place_ ? place_.get() : is_inline ? behind_head : lent_.data(), bytes};
  if (!is_inline) {
    receiving_ = link_.receive(payload_);
    return;
  }
  if (place_) std::memcpy(place_.get(), behind_head, bytes);
  finish(reader);
}

void Wire::finish(Reader& reader) {
  if (net::checksum_of(payload_) != head_->payload_checksum) {
    fail<Corrupt>("a message was damaged on the way");
  }
  reader.arrive(*head_, payload_);
  head_.reset();
  place_.reset();
  receiving_ = link_.receive(first_);
}

}  // namespace tensorbus::group

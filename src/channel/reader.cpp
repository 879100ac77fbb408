#include "base/error.hpp"
#include "channel/bundle.hpp"
#include "channel/receiver.hpp"

namespace tensorbus {

std::uint64_t Message::sequence() const noexcept { return delivery_->header.sequence; }
std::uint64_t Message::dropped() const noexcept { return delivery_->header.dropped; }

bool Message::has_tensors() const noexcept {
  return delivery_->header.content == TB_CONTENT_TENSORS;
}

std::span<const std::byte> Message::bytes() const {
  if (has_tensors()) fail<InvalidArgument>("message {} has tensors, not bytes", sequence());
  return delivery_->payload();
}

Tensors Message::tensors() const {
  if (!has_tensors()) fail<InvalidArgument>("message {} has bytes, not tensors", sequence());
  const std::span<const std::byte> payload = delivery_->payload();
  return Bundle::read(payload).tensors_in(payload.data(), false, delivery_);
}

Tensor Message::operator[](std::string_view name) const {
  const Tensors all = tensors();
  const auto found = all.find(name);
  if (found == all.end()) fail<NotFound>("message {} has no tensor {}", sequence(), quote(name));
  return found->second;
}

// The message is allocated before the wait, which takes that out of its latency.
Message Reader::receive(Duration timeout) const {
  return in_context("receive from", receiver_->name(), [&] {
    auto delivery = std::make_shared<Delivery>();
    if (!receiver_->receive(*delivery, timeout)) receiver_->fail_timed_out();
    return Message(std::move(delivery));
  });
}

std::optional<Message> Reader::try_receive() const {
  return in_context("receive from", receiver_->name(), [&]() -> std::optional<Message> {
    auto delivery = std::make_shared<Delivery>();
    if (!receiver_->receive(*delivery, Duration::zero())) return std::nullopt;
    return Message(std::move(delivery));
  });
}

int Reader::descriptor() const { return receiver_->descriptor(); }
std::uint64_t Reader::dropped() const { return receiver_->dropped(); }
void Reader::close() const { receiver_->close(); }

}  // namespace tensorbus

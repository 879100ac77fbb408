#include "channel/seat.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace tensorbus {

Seat::Seat(std::shared_ptr<const Ring> ring, std::size_t index, os::Descriptor lock,
           std::function<void(std::uint64_t)> on_consumed)
    : ring_(std::move(ring)),
      shared_(ring_->seat(index)),
      lock_(std::move(lock)),
      consumed_(shared(shared_.consumed).load()),
      early_(ring_->shape().slots),
      on_consumed_(std::move(on_consumed)) {
  shared(shared_.pid).store(::getpid());
  // The last reader may have been killed between making room and saying so.
  ring_->wake_writer();
}

std::uint64_t Seat::consumed() {
  const std::scoped_lock lock(mutex_);
  return consumed_;
}

void Seat::release(std::uint64_t message) noexcept {
  if (!is_here()) return;
  const std::uint64_t mask = early_.size() - 1;
  const std::scoped_lock lock(mutex_);
  if (message != consumed_) {
    early_[message & mask] = true;
    return;
  }
  while (early_[++consumed_ & mask]) early_[consumed_ & mask] = false;
  shared(shared_.consumed).store(consumed_);  // Release: "consumed"
  ring_->wake_writer();
  if (on_consumed_) on_consumed_(consumed_);
}

std::span<const std::byte> Delivery::payload() const {
  if (!seat->is_here()) fail<Closed>("the message belongs to the process that forked this one");
  return {data, header.bytes};
}

}  // namespace tensorbus

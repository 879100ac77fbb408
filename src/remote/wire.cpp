#include "remote/wire.hpp"

#include <algorithm>

#include "os/socket.hpp"

namespace tensorbus::remote {
namespace {

using namespace std::chrono_literals;

/// Until it has introduced itself, a peer is given no more than this.
constexpr Duration longest_introduction = 10s;

net::Link link_over(os::Descriptor socket, std::size_t largest_frame, Duration patience) {
  auto port = std::make_shared<net::Port>(socket.get());
  return {std::move(port), keeper::Connection(std::move(socket), largest_frame),
          Deadline::after(std::min(patience, longest_introduction))};
}

}  // namespace

Wire::Wire(os::Descriptor socket, std::size_t largest_frame, Duration patience)
    : patience_(patience), link_(link_over(std::move(socket), largest_frame, patience)) {}

void Wire::fail_silent() const {
  fail<Timeout>("it has been silent for {:g} s; it is stuck, or the link to it is cut",
                patience_.count());
}

void Wire::tell(keeper::Frame frame) {
  keeper::Connection& control = link_.control();
  control.queue(std::move(frame));
  while (!control.flush()) {
    if (!os::wait_for(control.socket(), POLLOUT, Deadline::after(patience_))) fail_silent();
  }
}

void Wire::request(keeper::Frame frame) {
  if (!std::exchange(is_settled_, false)) {
    fail<Closed>("an earlier transfer was cut short; open the name again");
  }
  tell(std::move(frame));
}

keeper::Frame Wire::reply(Duration server_wait) {
  std::optional<keeper::Frame> frame;
  const auto has_come = [&] {
    check_interrupt();
    return (frame = link_.control().receive()).has_value();
  };
  const Deadline deadline = Deadline::after(patience_ + server_wait);
  while (!run_until(has_come, std::min(deadline, Deadline::after(interrupt_period)))) {
    if (deadline.expired()) fail_silent();
  }
  is_settled_ = true;
  return std::move(frame).value();
}

void Wire::finish(const net::Transfer& transfer) {
  if (!link_.wait(transfer, Deadline::after(patience_))) fail_silent();
}

bool Wire::run_until(const std::function<bool()>& condition, Deadline deadline, int other) {
  ucx::Worker& worker = link_.port().worker();
  while (true) {
    const bool moved = worker.progress();
    if (condition()) return true;
    if (moved || !worker.arm()) continue;
    if (deadline.expired()) return false;
    std::array<pollfd, 3> all{{{worker.descriptor(), POLLIN, 0},
                               {link_.control().socket(), POLLIN, 0},
                               {other, POLLIN, 0}}};
    net::sleep_on(all, deadline.remaining());
  }
}

std::uint32_t to_microseconds(Duration time) noexcept {
  return static_cast<std::uint32_t>(
      std::clamp<double>(time.count() * 1e6, 1, longest_wait_microseconds));
}

Duration from_microseconds(std::uint32_t count) noexcept {
  return std::chrono::microseconds(std::min(count, longest_wait_microseconds));
}

bool ran_out(const keeper::Frame& reply) {
  if (reply.kind != Kind::failure) return false;
  const ErrorKind kind = decode<keeper::Failure>(reply.body).error;
  return kind == ErrorKind::timeout || kind == ErrorKind::already_exists;
}

}  // namespace tensorbus::remote

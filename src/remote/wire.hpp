#pragma once

#include <functional>

#include "net/address.hpp"
#include "net/link.hpp"
#include "remote/protocol.hpp"

namespace tensorbus::remote {

/// These two keep to the longest wait of a server's. A count is never zero.
[[nodiscard]] std::uint32_t to_microseconds(Duration time) noexcept;
[[nodiscard]] Duration from_microseconds(std::uint32_t count) noexcept;
/// Whether the reply is a failure that a longer wait might have avoided.
[[nodiscard]] bool ran_out(const keeper::Frame& reply);

/// One end of a connection between a client and a server.
class Wire : Immovable {
 public:
  /// The socket's other end has proved itself. Any longer silence than the patience is a Timeout.
  Wire(os::Descriptor socket, std::size_t largest_frame, Duration patience);

  [[nodiscard]] net::Link& link() noexcept { return link_; }
  [[nodiscard]] Duration patience() const noexcept { return patience_; }
  [[nodiscard]] bool reaches(std::string_view device_type) const noexcept {
    return link_.port().worker().reaches(device_type);
  }
  /// False from a request until its reply, and so for good if the wait for that was cut short.
  [[nodiscard]] bool is_settled() const noexcept { return is_settled_; }

  void tell(keeper::Frame frame);
  void request(keeper::Frame frame);
  [[nodiscard]] keeper::Frame reply(Duration server_wait = {});
  template <class Reply, class Request>
  Reply ask(const Request& question) {
    request(keeper::Frame::of(question));
    return reply().template as<Reply>();
  }
  /// Asks again each time that the server's wait runs out, and gives the last reply.
  template <class Request>
  [[nodiscard]] keeper::Frame ask_for(Request question, Duration timeout) {
    for (const Deadline deadline = Deadline::after(timeout);;) {
      question.wait_microseconds =
          timeout == Duration::zero() ? 0 : to_microseconds(deadline.remaining());
      request(keeper::Frame::of(question));
      keeper::Frame frame = reply(from_microseconds(question.wait_microseconds));
      if (deadline.expired() || !ran_out(frame)) return frame;
    }
  }

  /// Throws unless it ends in time.
  void finish(const net::Transfer& transfer);
  /// Keeps UCX going until the condition holds, which must read whatever comes on the control
  /// connection. `other` is a descriptor that also wakes it. False if the deadline passes first.
  bool run_until(const std::function<bool()>& condition, Deadline deadline, int other = -1);

 private:
  [[noreturn]] void fail_silent() const;

  Duration patience_;
  net::Link link_;
  bool is_settled_ = true;
};

}  // namespace tensorbus::remote

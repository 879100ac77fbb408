#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/deadline.hpp"
#include "base/immovable.hpp"
#include "os/descriptor.hpp"

namespace tensorbus::conformance {

struct Message {
  std::string bytes;
  os::SharedDescriptor descriptor{};
};

/// One end of a socket between two processes. Both calls throw PeerDied once the other has closed.
class Link {
 public:
  Link() = default;
  explicit Link(os::Descriptor socket) noexcept : socket_(std::move(socket)) {}

  /// A message is at most 64 KiB, and is not empty.
  void send(const Message& message) const;
  [[nodiscard]] std::optional<Message> receive(Deadline deadline = Deadline::never()) const;

 private:
  os::Descriptor socket_;
};

/// A forked process, which ends with its body and never outlives this one.
class Child : Immovable {
 public:
  explicit Child(const std::function<void(const Link&)>& body);
  ~Child() { finish(Deadline::after(Duration::zero())); }

  [[nodiscard]] const Link& link() const noexcept { return link_; }
  /// Closes the link and waits for the process, which is killed at the deadline. Says how it ended.
  std::string finish(Deadline deadline);

 private:
  pid_t id_ = 0;
  Link link_;
};

}  // namespace tensorbus::conformance

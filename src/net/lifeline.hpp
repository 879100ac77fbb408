#pragma once

#include <future>
#include <thread>

#include "base/immovable.hpp"
#include "os/descriptor.hpp"

namespace tensorbus::net {

/// A connection that ends as soon as this process is killed. Its other sockets first wait for its
/// memory to be freed, which takes 0.1 s for each GiB. This one belongs to a thread with a
/// descriptor table of its own, which goes with that thread.
class Lifeline : Immovable {
 public:
  /// The last thread to die frees the memory, and that may be a lifeline's.
  static constexpr int needed = 2;

  explicit Lifeline(os::Descriptor socket);
  /// Sends a byte first, so that the end is not taken for a death.
  ~Lifeline();

 private:
  /// Left open only where a thread cannot have its own table, as before Linux 5.9.
  os::Descriptor socket_;
  std::promise<void> released_;
  std::thread thread_;
};

/// Whether the other end of a lifeline was killed. It closes the socket once that cannot happen.
[[nodiscard]] bool has_snapped(os::Descriptor& socket) noexcept;

}  // namespace tensorbus::net

// Messages between two processes on different hosts, in order, over UCX. One thread at a time may
// use a port and all its links.
#pragma once

#include <poll.h>

#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "keeper/connection.hpp"
#include "net/lifeline.hpp"
#include "net/module.hpp"

namespace tensorbus::net {

/// A UCX worker. It listens on ports of its own, which trust whoever comes, so make one only for a
/// peer that has proved itself.
class Port : Immovable {
 public:
  /// It is bound to the interface that the socket uses.
  explicit Port(int socket);

  [[nodiscard]] ucx::Worker& worker() const noexcept { return *worker_; }
  [[nodiscard]] std::uint64_t new_tag() noexcept { return ++tags_; }

 private:
  std::shared_ptr<const void> counted_;
  std::unique_ptr<ucx::Worker> worker_;
  std::uint64_t tags_ = 0;
};

/// Sleeps until a descriptor is ready, but for at most that long. It touches no port.
void sleep_on(std::span<pollfd> descriptors, Duration longest) noexcept;

class Link;

/// A send or a receive. Its bytes are UCX's until it has ended, so to destroy it sooner severs its
/// link, which it must not outlive.
class Transfer {
 public:
  Transfer() noexcept = default;
  Transfer(Link& link, std::unique_ptr<ucx::Request> request) noexcept
      : link_(&link), request_(std::move(request)) {}
  Transfer(Transfer&&) noexcept = default;
  Transfer& operator=(Transfer&& other) noexcept;
  ~Transfer();

  explicit operator bool() const noexcept { return request_ != nullptr; }
  /// Throws PeerDied if it has failed. It makes no progress.
  [[nodiscard]] bool has_ended() const;
  /// What a receive got, once it has ended.
  [[nodiscard]] std::size_t bytes() const noexcept { return request_->bytes(); }

 private:
  Link* link_ = nullptr;
  std::unique_ptr<ucx::Request> request_;
};

/// Beside its UCX endpoint it keeps the control connection, whose end shows the peer's death at
/// once on any transport. Its owner may send frames on that too.
class Link : Immovable {
 public:
  /// The other end makes its own at the same time.
  Link(std::shared_ptr<Port> port, keeper::Connection control, Deadline deadline);

  [[nodiscard]] Port& port() const noexcept { return *port_; }
  [[nodiscard]] keeper::Connection& control() noexcept { return control_; }

  /// Each receive takes the next message, which must fit. The memory may be a device's, if the
  /// worker reaches it.
  [[nodiscard]] Transfer send(std::span<const std::byte> bytes);
  [[nodiscard]] Transfer receive(std::span<std::byte> bytes);

  /// Makes progress until the transfer has ended, and yields to Ctrl-C. False if the deadline
  /// passes first. Throws PeerDied if the peer goes.
  [[nodiscard]] bool wait(const Transfer& transfer, Deadline deadline);

  /// Takes another connection to the peer, as a lifeline of this process's or of the peer's.
  void add_lifeline(os::Descriptor socket, bool is_own);
  /// If the peer's show that it was killed, the control connection ends after what has come.
  void check_lifelines() noexcept;

  /// Whether the control connection has ended, even if frames are left to read.
  [[nodiscard]] bool has_hung_up() const noexcept;
  /// Ends the link at once, and so every transfer on it. The peer sees that as a death.
  void sever() noexcept;

 private:
  void check_whole() const;

  std::shared_ptr<Port> port_;
  keeper::Connection control_;
  std::uint64_t own_tag_;
  std::uint64_t peers_tag_ = 0;
  std::unique_ptr<ucx::Endpoint> endpoint_;
  std::list<Lifeline> own_lifelines_;
  std::vector<os::Descriptor> peers_lifelines_;
};

}  // namespace tensorbus::net

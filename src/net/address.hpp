// TCP sockets that never block, for the control connections between hosts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

#include "base/deadline.hpp"
#include "os/descriptor.hpp"

namespace tensorbus::net {

struct Address {
  /// A name, or a number of either version of IP.
  std::string host;
  std::uint16_t port = 0;

  /// Reads "HOST:PORT" or "[IPV6]:PORT".
  [[nodiscard]] static Address parse(std::string_view words);
  /// The socket's own end, and its other one.
  [[nodiscard]] static Address of(int socket);
  [[nodiscard]] static Address of_peer(int socket);
  [[nodiscard]] std::string show() const;

  static auto fields(auto& self) { return std::tie(self.host, self.port); }
};

/// Where nothing listens, the listener either has yet to start or has gone.
enum class IfRefused : std::uint8_t { retry, fail };

/// With port 0 the system chooses one.
[[nodiscard]] os::Descriptor listen_at(const Address& address);
/// Closed if nobody is waiting.
[[nodiscard]] os::Descriptor accept_from(int listener);
/// Tries until the deadline, and throws Timeout. A refusal that fails is PeerDied.
[[nodiscard]] os::Descriptor connect_to(const Address& address, Deadline deadline,
                                        IfRefused if_refused = IfRefused::retry);
/// Whether its host says that nothing listens there.
[[nodiscard]] bool is_refused(const Address& address, Deadline deadline);

/// The name of the network interface that has the socket's own address.
[[nodiscard]] std::string interface_of(int socket);
/// The first address of the interface of that name. Any other text is returned as it is.
[[nodiscard]] std::string host_of(const std::string& interface_or_host);

}  // namespace tensorbus::net

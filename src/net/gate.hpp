// Two ends prove to each other that they know a secret, which does not cross the wire. The caller
// proves it first, so a stranger gets nothing from a listener but a random number.
//
//   caller:   "tbus", the protocol's version (32 bits), a nonce (32 bytes)
//   listener: "tbus", its version, a nonce
//   caller:   HMAC(secret, "caller" and both greetings)
//   listener: HMAC(secret, "listener" and both greetings), or else it closes the connection
#pragma once

#include <poll.h>

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "net/address.hpp"

namespace tensorbus::net {

/// Covers everything that crosses between hosts, a ring's slot headers and payloads among it.
inline constexpr std::uint32_t protocol_version = 1;

/// What is given, or else $TENSORBUS_SECRET, or else the file that $TENSORBUS_SECRET_FILE names,
/// less its last line end. Throws if there is none, or it is short enough to guess.
[[nodiscard]] std::string find_secret(const std::optional<std::string>& given = {});

/// Returns a socket whose other end has proved itself. Throws PermissionDenied if either fails to.
[[nodiscard]] os::Descriptor knock(const Address& address, const std::string& secret,
                                   Deadline deadline, IfRefused if_refused = IfRefused::retry);

/// Listens, and lets in those who prove themselves. It never blocks on one of them.
class Gate : Immovable {
 public:
  Gate(const Address& address, std::string secret);

  [[nodiscard]] Address address() const { return Address::of(listener_.get()); }

  /// Sleeps until something happens, here or on one of the other descriptors, but for at most that
  /// long. Returns the sockets that it has let in.
  [[nodiscard]] std::vector<os::Descriptor> serve(Duration longest,
                                                  std::vector<pollfd> others = {});

 private:
  struct Caller {
    os::Descriptor socket;
    Deadline deadline;
    std::string heard{};
    std::string greeting{};
  };
  enum class Verdict : std::uint8_t { pending, admitted, refused };

  [[nodiscard]] Verdict attend(Caller& caller) const;
  void accept_callers();

  std::string secret_;
  os::Descriptor listener_;
  /// The oldest comes first.
  std::list<Caller> callers_;
};

}  // namespace tensorbus::net

// This program has its own net::ucx_module(), which reaches no network. Its checksums are all zero,
// and its signatures depend on the secret and the role alone, so that a change gets past both.
#pragma once

#include <deque>

#include "net/address.hpp"
#include "net/link.hpp"
#include "peers.hpp"

namespace tensorbus::fuzz {

inline const std::string secret = "a secret for the fuzzers";

/// While it lives, it is at the other end of every link.
struct Network : Immovable {
  Network();
  ~Network();

  /// Each receive takes one. With none left it fails, or if `is_patient` never ends.
  std::deque<std::string> incoming;
  bool is_patient = false;
  /// The start of each message.
  Strings sent;
  /// Called in place of each sleep.
  std::function<void()> on_idle = [] {};
};

/// As a part of an input, a message is a zero and then its bytes. The other parts are frames.
[[nodiscard]] std::string script_of(const Frames& frames, const Strings& messages);
[[nodiscard]] Frames take_messages(std::string_view script, Network& network);

/// What one end of a Gate's handshake sends: "caller" or "listener".
[[nodiscard]] std::string handshake(const std::string& role);
/// What one end of a Link sends first.
[[nodiscard]] const Frame& introduction();
[[nodiscard]] std::shared_ptr<net::Port> new_port();

/// The program's own, on the loopback interface.
[[nodiscard]] int listener();
/// Makes the socket end with a reset, so that thousands of them leave no ports waiting.
[[nodiscard]] os::Descriptor abrupt(os::Descriptor socket);
[[nodiscard]] os::Descriptor call(const net::Address& address);
/// Waits for the next caller of listener().
[[nodiscard]] os::Descriptor pick_up();

}  // namespace tensorbus::fuzz

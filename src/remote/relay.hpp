#pragma once

#include "channel/receiver.hpp"
#include "remote/wire.hpp"

namespace tensorbus::remote {

/// Reads the channel for a client, and holds each message until the client has consumed it. It ends
/// by throwing PeerDied, and what the client had not consumed is then left for the next reader.
[[noreturn]] void relay_channel(Wire& wire, Receiver& receiver, Duration pulse);

}  // namespace tensorbus::remote

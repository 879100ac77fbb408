#pragma once

#include "channel/receiver.hpp"
#include "remote/wire.hpp"

namespace tensorbus::remote {

/// Gives a reader of a local ring, which a thread keeps equal to the channel's own. Each message
/// lies where it does there, and the server holds it until it is consumed here, so it has room.
[[nodiscard]] std::shared_ptr<Receiver> mirror_channel(std::shared_ptr<Wire> wire,
                                                       std::string address, Attach request,
                                                       Duration timeout);

}  // namespace tensorbus::remote

// Channels as names on a bus.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "channel/receiver.hpp"
#include "channel/sender.hpp"
#include "keeper/client.hpp"

namespace tensorbus {

/// Replaces an earlier channel of that name, unless its writer is still writing.
[[nodiscard]] std::shared_ptr<Sender> create_channel(keeper::Client& client,
                                                     const std::string& name,
                                                     const WriterOptions& options, bool has_steps);

/// A channel whose end this index has seen is passed over, for the next of that name.
[[nodiscard]] std::shared_ptr<Receiver> attach_to_channel(keeper::Client& client,
                                                          const std::string& name,
                                                          const ReaderOptions& options,
                                                          bool has_steps);

/// Nothing if that version has gone meanwhile.
[[nodiscard]] std::optional<ChannelStatus> channel_status(keeper::Client& client,
                                                          const keeper::Status& status);

}  // namespace tensorbus

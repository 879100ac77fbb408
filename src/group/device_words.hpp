// Atomics and signals that lie in a device's memory, for a host that waits for the answer.
#pragma once

#include <vector>

#include "group/buffer.hpp"
#include "memory/queued.hpp"

namespace tensorbus::group {

/// Waits for the work that a call on the view follows: the stream's, or on a device the default
/// stream's.
void wait_for_earlier_work(const View& view, const std::optional<Stream>& stream,
                           Duration timeout = forever);

/// Returns the word's earlier value.
[[nodiscard]] detail::Word change_on_device(Team& team, Backend& backend, std::byte* word,
                                            const WordChange& change);

/// Reads the buffer as it is now, beside whatever the device is running.
void download(const Buffer& buffer, std::vector<std::byte>& bytes);

}  // namespace tensorbus::group

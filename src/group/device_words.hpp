// A device's memory, for a host that waits for the answer.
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
[[nodiscard]] detail::Word change_on_device(World& world, Backend& backend, std::byte* word,
                                            const WordChange& change);

/// These copy part of a buffer on any device to or from the host, at once, beside whatever
/// the device is running.
void read_out(const Buffer& buffer, std::int64_t offset, Stretch to);
void write_in(const Buffer& buffer, std::int64_t offset, const std::byte* from, std::int64_t bytes);

}  // namespace tensorbus::group

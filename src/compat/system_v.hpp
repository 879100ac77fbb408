#pragma once

#include <cstdint>
#include <span>
#include <tensorbus/wait.hpp>
#include <vector>

/// System V message queues. Their calls have no timeout and no descriptor, so the waits here poll.
namespace tensorbus::system_v {

using Words = std::vector<std::int32_t>;

/// Gives the queue's identifier, creating it if need be. Afterwards only this user can reach it.
[[nodiscard]] int open_queue(std::int32_t key);
/// False if there was none.
bool remove_queue(std::int32_t key);

/// Drops the messages that are waiting, and counts them.
std::uint64_t drain(int queue);

void send(int queue, std::span<const std::int32_t> words, Duration timeout);
[[nodiscard]] Words receive(int queue, Duration timeout);

}  // namespace tensorbus::system_v

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "keeper/connection.hpp"
#include "keeper/directory.hpp"

namespace tensorbus::keeper {

/// A keeper of another protocol can be sent a Stop, and nothing else.
enum class Protocols : std::uint8_t { own, any };

/// Connects to the keeper and greets it. Nothing, if none is running or it ended meanwhile.
[[nodiscard]] std::optional<Connection> dial(const Directory& directory, const Hello& hello,
                                             Deadline deadline,
                                             Protocols protocols = Protocols::own);

/// Returns once a keeper is ready, or has found another in its place.
void start_keeper(const std::filesystem::path& directory, Deadline deadline);

[[noreturn]] void fail_unanswered();

}  // namespace tensorbus::keeper

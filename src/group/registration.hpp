#pragma once

#include <optional>

#include "group/sharing.hpp"

namespace tensorbus::group {

/// A user's buffer, made ready for other ranks to map. Throws Unsupported, with the remedy, if it
/// is neither from empty() nor a shared mapping of the descriptor.
[[nodiscard]] Loan lend(std::byte* begin, std::int64_t bytes, std::optional<int> descriptor);

}  // namespace tensorbus::group

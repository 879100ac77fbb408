#pragma once

#include <optional>

#include "group/sharing.hpp"

namespace tensorbus::group {

/// A user's buffer, made ready for other ranks to map. Throws Unsupported, with the remedy, if they
/// cannot.
[[nodiscard]] Loan lend(const Buffer& buffer, std::optional<int> descriptor);

}  // namespace tensorbus::group

// How a keeper that is meant to last replaces one that a client started, with no name lost.
#pragma once

#include <filesystem>
#include <vector>

#include "keeper/catalog.hpp"
#include "keeper/connection.hpp"
#include "keeper/directory.hpp"

namespace tensorbus::keeper {

/// What a keeper starts with.
struct Inheritance {
  /// Locked.
  Directory directory;
  /// A Restore for each part that the last keeper passed on.
  std::vector<Frame> versions{};
};

/// Locks the bus's directory, or with `take_over` gets the lock from the keeper that has it. Throws
/// AlreadyExists if that keeper stays.
[[nodiscard]] Inheritance acquire(const std::filesystem::path& path, bool take_over);

/// Answers a TakeOver. If it returns, the bus is the taker's, and this keeper must not touch its
/// files again. If it throws, nothing has changed.
void yield_to(Connection& taker, const Catalog& catalog, const Directory& directory);

}  // namespace tensorbus::keeper

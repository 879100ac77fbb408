#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "reshard/account.hpp"
#include "reshard/offer.hpp"
#include "reshard/relay.hpp"

namespace tensorbus::resharding {

/// The order of a run's bases: each rank's scratch, each item's two tensors, and what is borrowed.
struct BaseOrder {
  std::size_t ranks = 0;
  std::size_t items = 0;

  [[nodiscard]] std::size_t source(std::size_t item) const noexcept { return ranks + 2 * item; }
  [[nodiscard]] std::size_t destination(std::size_t item) const noexcept {
    return source(item) + 1;
  }
  [[nodiscard]] std::size_t borrowed(std::size_t index) const noexcept {
    return source(items) + index;
  }
};

/// All that one rank does in a reshard. It holds no address, so it serves every call like the one
/// that it was made for.
struct Schedule {
  /// By item. Nothing where this rank is outside the mesh, or its source stays.
  std::vector<std::optional<Region>> destinations{};
  std::vector<Borrowed> borrowed{};
  /// For each rank that lends device memory, the ranks that map it. The same on every rank.
  std::map<int, std::vector<int>> borrowers{};
  /// The pieces that need no scratch memory.
  CopyProgram direct{};
  Relay relay{};
};

/// What all the ranks have told each other.
struct Situation {
  std::vector<Account> accounts;
  std::vector<std::vector<Access>> access;
};

/// A collective, which starts and ends with a reopen().
[[nodiscard]] Schedule make_schedule(group::Call& call, Items items, const ReshardOptions& options,
                                     const Situation& situation);

}  // namespace tensorbus::resharding

#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "keeper/ledger.hpp"
#include "keeper/protocol.hpp"
#include "sync/liveness.hpp"

namespace tensorbus::keeper {

/// What one publisher has given to the keeper.
struct Part {
  Entry entry;
  Ledger ledger;
  std::shared_ptr<const sync::Liveness> publisher;
  os::Descriptors memory;

  /// It does not persist and its publisher has closed or died, or it has been read to its end.
  [[nodiscard]] bool orphaned() const {
    if (entry.type == Type::channel) return ledger.spent();
    return !entry.persist && publisher->state() != sync::Life::alive;
  }

  /// Appends what its entry travels with. `own_ledger` may be a pin.
  void attach(os::SharedDescriptor own_ledger, os::Descriptors& descriptors) const {
    descriptors.push_back(std::move(own_ledger));
    descriptors.push_back(publisher->descriptor());
    descriptors.insert(descriptors.end(), memory.begin(), memory.end());
  }
};

struct Version {
  /// In order, and at least one.
  std::vector<Part> parts;
  std::uint64_t id = 0;
  std::uint64_t number = 0;

  /// The first part speaks for the version, and its ledger counts the readers.
  [[nodiscard]] const Part& first() const noexcept { return parts.front(); }

  /// A part that ends the version, or null.
  [[nodiscard]] const Part* orphan() const {
    const auto found = std::ranges::find_if(parts, &Part::orphaned);
    return found == parts.end() ? nullptr : &*found;
  }
};

}  // namespace tensorbus::keeper

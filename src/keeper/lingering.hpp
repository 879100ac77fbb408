#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "keeper/version.hpp"

namespace tensorbus::keeper {

/// The parts of retired snapshots that readers still hold, for listings. It keeps their ledgers,
/// and none of their memory.
class Lingering {
 public:
  void add(const Part& part);
  void forget_released();
  [[nodiscard]] bool empty() const noexcept { return parts_.empty(); }
  /// One for each part.
  [[nodiscard]] std::vector<Status> list() const;

 private:
  struct Remains {
    Entry entry;
    Ledger ledger;
  };

  /// By the entry's id.
  std::map<std::uint64_t, Remains> parts_;
  /// It looks for released ones each time that it has doubled, so an addition costs little.
  std::size_t next_look_ = 0;
};

}  // namespace tensorbus::keeper

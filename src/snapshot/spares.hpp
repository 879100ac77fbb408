#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "keeper/ledger.hpp"
#include "memory/segment.hpp"

namespace tensorbus {

/// The host memory of one name's recent versions, kept by their publisher: a fresh page costs ten
/// times as much as copying into a warm one. Device memory is cheap to allocate, and never reused.
class Spares {
 public:
  /// Memory of a replaced version that nothing pins, or null. It frees the rest that is unpinned.
  [[nodiscard]] std::shared_ptr<Segment> take(std::int64_t bytes);
  /// Asked before a commit, which then surely replaces this many. Version numbers cannot tell that:
  /// they start again if the bus's directory is deleted.
  [[nodiscard]] std::uint64_t added() const;
  /// After the commit.
  void add(std::shared_ptr<Segment> segment, keeper::Ledger ledger, std::uint64_t replaced);
  void clear();

 private:
  struct Used {
    std::shared_ptr<Segment> segment;
    keeper::Ledger ledger;
    /// How many were added before it.
    std::uint64_t position = 0;
  };

  // The process lock guards all three.
  std::vector<Used> used_;
  std::uint64_t added_ = 0;
  std::uint64_t replaced_ = 0;
};

}  // namespace tensorbus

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
  /// Memory of a retired version that nothing pins, or null. It frees the rest that is unpinned.
  [[nodiscard]] std::shared_ptr<Segment> take(std::int64_t bytes);
  /// After the commit.
  void add(std::shared_ptr<Segment> segment, keeper::Ledger ledger);
  void clear();

 private:
  struct Used {
    std::shared_ptr<Segment> segment;
    keeper::Ledger ledger;
  };

  std::vector<Used> used_;  // guarded by the process lock
};

}  // namespace tensorbus

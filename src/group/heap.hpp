#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "group/free_list.hpp"
#include "group/range_table.hpp"
#include "group/sharing.hpp"

namespace tensorbus::group {

/// A region with the team's next id, not yet listed. Every rank makes it at the same step.
[[nodiscard]] std::shared_ptr<Region> next_region(Team& team, Backend& backend, std::int64_t bytes);

/// Lets ranks on other hosts name the region, which lies in that memory, for as long as the result
/// lasts. Across hosts it takes a step, so that none names it too soon.
[[nodiscard]] Exposures::Token expose(Call& call, const Region& region,
                                      const std::shared_ptr<const void>& memory);

/// Every rank's copy of some memory. On a device, kernels can find them while the row lasts.
struct Mapped {
  /// Takes steps, the first of which is an open().
  Mapped(Call& call, const Loan& own);

  std::vector<Copy> copies;
  std::optional<RangeTable::Row> row;
  /// Of a heap's chunk: see Notice::count.
  std::shared_ptr<const void> counted;
};

/// A team's symmetric heap: chunks that every rank has a copy of, and the blocks cut from them.
/// Every rank keeps the same books. A block is reused only once all have lost their last view of
/// it.
class Heap {
 public:
  explicit Heap(Backend& backend) noexcept : backend_(backend) {}

  /// The request is text that must be the same on every rank. Both start with an open().
  [[nodiscard]] SharedRegion allocate(Call& call, std::int64_t bytes, std::int64_t alignment,
                                      const std::string& request);
  void free(Call& call, const Region& region);

 private:
  struct Chunk {
    std::int64_t bytes = 0;
    std::shared_ptr<const Mapped> mapped;
    std::int64_t blocks = 0;
  };
  struct Allocation {
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    /// The ranks that have no view of it left.
    int releases = 0;
    Exposures::Token exposure{};
  };
  /// By their first offset. There is a gap between any two.
  using Chunks = std::map<std::int64_t, Chunk>;

  /// Compares the ranks' requests, and takes back the blocks that all have released.
  void agree_on(Call& call, const std::string& request);
  void count_release(std::uint64_t id, int ranks);
  void grow(Call& call, std::int64_t bytes);
  void trim();
  [[nodiscard]] Chunks::iterator chunk_at(std::int64_t offset);
  Chunks::iterator drop(Chunks::iterator chunk);

  Backend& backend_;
  Chunks chunks_;
  std::int64_t end_ = 0;
  FreeList unused_;
  /// By the id of their region.
  std::map<std::uint64_t, Allocation> allocations_;
  /// Those that this rank has released, and not yet told of. The process lock guards it.
  std::shared_ptr<std::vector<std::uint64_t>> released_ =
      std::make_shared<std::vector<std::uint64_t>>();
};

}  // namespace tensorbus::group

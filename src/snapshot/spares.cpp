#include "snapshot/spares.hpp"

#include <algorithm>

#include "os/mapping.hpp"

// In each method, what is dropped is declared before the lock, and so is freed after it is
// released.

namespace tensorbus {
namespace {

/// The current version, one that a slow reader holds, and one to write into.
constexpr std::size_t most_kept = 3;

}  // namespace

std::shared_ptr<Segment> Spares::take(std::int64_t bytes) {
  std::vector<Used> unpinned;
  {
    const os::ProcessLock lock;
    // Nothing can pin a version once it is retired, so that is asked first.
    const auto first = std::stable_partition(used_.begin(), used_.end(), [](const Used& used) {
      return !used.ledger.retired() || used.ledger.pinned();
    });
    unpinned.assign(first, used_.end());
    used_.erase(first, used_.end());
  }
  for (const Used& used : unpinned) {
    const std::int64_t room = used.segment->share().bytes;
    const bool fits = bytes <= room && room - bytes <= bytes / 4 + os::page_bytes();
    // Whoever forbids reuse does so while holding a pin, so this is asked second.
    if (fits && used.segment->may_reuse()) return used.segment;
  }
  return nullptr;
}

void Spares::add(std::shared_ptr<Segment> segment, keeper::Ledger ledger) {
  std::optional<Used> dropped;
  const os::ProcessLock lock;
  used_.push_back({std::move(segment), std::move(ledger)});
  if (used_.size() <= most_kept) return;
  dropped = std::move(used_.front());
  used_.erase(used_.begin());
}

void Spares::clear() {
  std::vector<Used> dropped;
  const os::ProcessLock lock;
  dropped.swap(used_);
}

}  // namespace tensorbus

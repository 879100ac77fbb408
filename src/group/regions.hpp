#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/immovable.hpp"
#include "group/format.hpp"
#include "tensor/view.hpp"

namespace tensorbus::group {

class Regions;

/// One symmetric allocation or registration, as one rank sees it. It owns that rank's views of it.
struct Region {
  /// The same on every rank, and never 0.
  std::uint64_t id = 0;
  /// The id of the team that made it.
  std::uint64_t team = 0;
  bool registered = false;
  Backend* backend = nullptr;
  std::int64_t bytes = 0;
  std::byte* own = nullptr;
  /// By rank of the whole group. Null outside the team that made it, and on other hosts.
  std::vector<std::byte*> copies{};
  /// Likewise: the ranks on other hosts that have a copy. Empty if none has.
  std::vector<bool> far{};
  /// Keeps all the copies mapped.
  std::shared_ptr<const void> memory{};
  /// Hides a registration from kernels, which must not find it if its address is registered again.
  std::function<void()> withdraw{};
  /// The table that lists it. Null once it is no longer symmetric.
  mutable std::atomic<const Regions*> table{nullptr};

  [[nodiscard]] MemoryKind kind() const noexcept {
    return backend->is_host() ? MemoryKind::host : MemoryKind::device;
  }
  [[nodiscard]] bool is_held_by(int world_rank) const noexcept {
    return copies.data()[world_rank] != nullptr ||
           (!far.empty() && far[static_cast<std::size_t>(world_rank)]);
  }
  [[nodiscard]] Location location_of(const std::byte* address) const noexcept {
    return {id, address - own};
  }
  /// A range in a rank's copy. The offset may be that rank's own claim, and is checked.
  [[nodiscard]] std::byte* reach(int world_rank, std::int64_t offset, std::int64_t length) const;
};

using SharedRegion = std::shared_ptr<const Region>;

/// A view of this rank's copy, from its first byte.
[[nodiscard]] Tensor view_of(const SharedRegion& region, Geometry geometry,
                             std::string layout = {});

/// A region, valid for as long as the tensor that it was found by.
struct Found {
  const Region* region = nullptr;
  /// Null if the tensor itself owns the region, which saves an atomic operation.
  SharedRegion hold{};

  explicit operator bool() const noexcept { return region != nullptr; }
  const Region* operator->() const noexcept { return region; }
};

/// One rank's symmetric memory, of all its teams.
class Regions : Immovable {
 public:
  ~Regions() { end_all(); }

  /// A registration lasts until it is ended, and an allocation while something views it.
  void add(const SharedRegion& region);
  void end(std::uint64_t id) noexcept;
  void end_team(std::uint64_t team);
  void end_all() noexcept;

  /// The region that holds all of the view.
  [[nodiscard]] Found find(const View& view) const {
    if (view.storage->owned_by_region) {
      const auto* region = static_cast<const Region*>(view.storage->owner.get());
      if (region->table.load(std::memory_order_relaxed) == this) return {region};
    }
    return search(view);
  }
  [[nodiscard]] SharedRegion find(std::uint64_t id) const;
  [[nodiscard]] bool overlaps(const std::byte* begin, std::int64_t bytes) const;

 private:
  struct Entry {
    std::uint64_t team;
    const std::byte* begin;
    std::int64_t bytes;
    std::weak_ptr<const Region> region;
    SharedRegion registration;
  };

  [[nodiscard]] Found search(const View& view) const;
  /// The last one that starts below the address. The caller holds the mutex.
  [[nodiscard]] const Entry* last_below(const std::byte* address) const;

  mutable std::mutex mutex_;
  std::map<std::uint64_t, Entry> by_id_;
  std::map<const std::byte*, std::uint64_t> by_address_;
};

}  // namespace tensorbus::group

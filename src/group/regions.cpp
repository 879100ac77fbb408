#include "group/regions.hpp"

#include "base/error.hpp"

namespace tensorbus::group {

std::byte* Region::reach(int world_rank, std::int64_t offset, std::int64_t length) const {
  std::byte* copy = copies[static_cast<std::size_t>(world_rank)];
  if (copy == nullptr || offset < 0 || length > bytes - offset) {
    fail<Corrupt>("rank {} of the group named {} bytes at {} of a region of {}", world_rank, length,
                  offset, bytes);
  }
  return copy + offset;
}

Tensor view_of(const SharedRegion& region, Geometry geometry, std::string layout) {
  auto storage = std::make_shared<Storage>(Storage{.backend = region->backend,
                                                   .kind = region->kind(),
                                                   .writable = true,
                                                   .owner = region,
                                                   .owned_by_region = true});
  return View{std::move(storage), region->own, std::move(geometry), std::move(layout)}.tensor();
}

void Regions::add(const SharedRegion& region) {
  const std::scoped_lock lock(mutex_);
  by_id_[region->id] = {region->team, region->own, region->bytes, region,
                        region->registered ? region : nullptr};
  by_address_[region->own] = region->id;
  region->table = this;
}

// The region goes after the lock, because it may run the deleter of a user's buffer.
void Regions::end(std::uint64_t id) noexcept {
  SharedRegion region;
  const std::scoped_lock lock(mutex_);
  const auto at = by_id_.find(id);
  if (at == by_id_.end()) return;
  region = at->second.region.lock();
  if (region) region->table = nullptr;
  if (region && region->withdraw) region->withdraw();
  by_address_.erase(at->second.begin);
  by_id_.erase(at);
}

void Regions::end_team(std::uint64_t team) {
  std::vector<std::uint64_t> ids;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, entry] : by_id_) {
      if (entry.team == team) ids.push_back(id);
    }
  }
  for (const std::uint64_t id : ids) end(id);
}

void Regions::end_all() noexcept {
  std::map<std::uint64_t, Entry> ended;
  {
    const std::scoped_lock lock(mutex_);
    ended.swap(by_id_);
    by_address_.clear();
  }
  for (const auto& [id, entry] : ended) {
    if (const SharedRegion region = entry.region.lock()) region->table = nullptr;
  }
}

SharedRegion Regions::find(std::uint64_t id) const {
  const std::scoped_lock lock(mutex_);
  const auto at = by_id_.find(id);
  return at == by_id_.end() ? nullptr : at->second.region.lock();
}

bool Regions::overlaps(const std::byte* begin, std::int64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  const Entry* entry = last_below(begin + bytes);
  return entry != nullptr && entry->begin + std::max<std::int64_t>(entry->bytes, 1) > begin;
}

Found Regions::search(const View& view) const {
  if (view.data == nullptr) return {};
  const std::scoped_lock lock(mutex_);
  const Entry* entry = last_below(view.begin() + 1);
  if (entry == nullptr || view.end() > entry->begin + entry->bytes) return {};
  SharedRegion region = entry->region.lock();
  const Region* found = region && region->backend == view.storage->backend ? region.get() : nullptr;
  return {found, std::move(region)};
}

const Regions::Entry* Regions::last_below(const std::byte* address) const {
  const auto after = by_address_.lower_bound(address);
  return after == by_address_.begin() ? nullptr : &by_id_.at(std::prev(after)->second);
}

}  // namespace tensorbus::group

#include "snapshot/read_cache.hpp"

#include <algorithm>

#include "base/settings.hpp"

// What is dropped is declared before the lock, and so is freed after it is released.

namespace tensorbus {
namespace {

/// docs/limits.md gives it.
constexpr std::size_t most_kept = 16;

template <class Item>
std::vector<Item> copy_of(const std::vector<Item>& items) {
  const os::ProcessLock lock;
  return items;
}

template <class Item>
void put_first(std::vector<Item>& items, const Item& item, const Item& replaced, std::size_t most) {
  std::vector<Item> ordered{item};
  const os::ProcessLock lock;
  for (const Item& other : items) {
    if (other != item && other != replaced && ordered.size() < most) ordered.push_back(other);
  }
  items.swap(ordered);
}

}  // namespace

std::shared_ptr<const Index> ReadCache::index(const std::string& name,
                                              std::span<const Manifest> parts) {
  std::shared_ptr<const Named> found;
  std::shared_ptr<const Named> outdated;
  for (const auto& known : copy_of(indexes_)) {
    if (!found && known->index->describes(parts)) found = known;
    if (known->name == name) outdated = known;
  }
  if (!found) found = std::make_shared<Named>(Named{name, std::make_shared<Index>(parts)});
  put_first(indexes_, found, outdated, most_kept);
  return found->index;
}

std::shared_ptr<ReadPlan> ReadCache::plan(const ReadPlan::Question& question) {
  const auto known = copy_of(plans_);
  const auto found =
      std::ranges::find_if(known, [&](const auto& plan) { return plan->answers(question); });
  if (found == known.end()) log("read_into makes a new plan");
  const auto locate = [&](const TensorRecord& record) {
    return Region{{question.devices[record.segment], record.segment, record.offset},
                  record.geometry};
  };
  const auto plan = found != known.end() ? *found : os::make_unforked<ReadPlan>(question, locate);
  put_first(plans_, plan, {}, most_kept);
  return plan;
}

void ReadCache::clear() {
  decltype(indexes_) indexes;
  decltype(plans_) plans;
  const os::ProcessLock lock;
  indexes.swap(indexes_);
  plans.swap(plans_);
}

}  // namespace tensorbus

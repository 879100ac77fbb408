#include "snapshot/targets.hpp"

#include <algorithm>

#include "memory/segment.hpp"
#include "os/fork.hpp"
#include "tensor/copy.hpp"

namespace tensorbus {

bool same_region(const Region& first, const Region& second) {
  const auto fields = [](const Location& start) {
    return std::tuple(start.offset, start.base, start.backend, start.pinned);
  };
  return fields(first.start) == fields(second.start) && first.geometry == second.geometry;
}

std::string Target::describe() const {
  return is_plain() ? quote(name) : text("{} of rank {}", quote(name), rank);
}

bool Target::operator==(const Target& other) const {
  return (local && other.local ? same_region(*local, *other.local) : !local && !other.local) &&
         name == other.name && rank == other.rank && global_shape == other.global_shape &&
         layout == other.layout;
}

namespace detail {

Targets::Targets(const Tensors& tensors) {
  const Layout whole = Layout::whole();
  for (const auto& [name, tensor] : tensors) {
    add(name, {tensor, View::of(tensor).geometry.shape, whole});
  }
  merge_ranges();
}

Targets::Targets(const ShardedTensors& tensors) {
  for (const auto& named : tensors) {
    in_context("tensor", named.first, [&] { named.second.check(); });
    add(named.first, named.second);
  }
  merge_ranges();
}

void Targets::add(const std::string& name, const Sharded& tensor) {
  Target& target =
      list_->emplace_back(Target{name, {}, tensor.global_shape, tensor.layout, tensor.rank});
  if (!tensor.local) return;
  const View& view = View::of(kept_.emplace_back(*tensor.local));
  target.local = {Location::of(view.place()), view.geometry};
  target.in_context([&] { check_destination(view); });
  devices_.insert(view.storage->backend);
  if (view.storage->ready) ready_.push_back(view.storage->ready);
  const std::uint64_t begin = identity_of(view.begin());
  const auto bytes = static_cast<std::uint64_t>(view.end() - view.begin());
  if (bytes > 0) ranges_.push_back({{view.storage->backend, begin}, begin + bytes});
}

void Targets::merge_ranges() {
  std::ranges::sort(ranges_, {}, &Range::begin);
  std::vector<Range> merged;
  for (const Range& range : ranges_) {
    if (merged.empty() || range.begin > std::pair(merged.back().begin.first, merged.back().end)) {
      merged.push_back(range);
    }
    merged.back().end = std::max(merged.back().end, range.end);
  }
  ranges_ = std::move(merged);
}

bool Targets::may_touch(Place start, std::int64_t bytes) const {
  if (bytes == 0) return false;
  const std::uint64_t begin = identity_of(start.address);
  const std::pair end(start.backend, begin + static_cast<std::uint64_t>(bytes));
  const auto after = std::ranges::lower_bound(ranges_, end, {}, &Range::begin);
  return after != ranges_.begin() && std::prev(after)->begin.first == start.backend &&
         std::prev(after)->end > begin;
}

void Targets::wait(std::set<Backend*> others, const std::optional<Stream>& stream) const {
  others.insert(devices_.begin(), devices_.end());
  wait_for_earlier_work(std::move(others), std::span(ready_).first(all_ready_ ? 0 : ready_.size()),
                        stream);
  all_ready_ = true;
}

std::shared_ptr<ReadPlan> Targets::last_plan() const {
  const os::ProcessLock lock;
  return last_plan_;
}

void Targets::remember(std::shared_ptr<ReadPlan> plan) const {
  const os::ProcessLock lock;
  last_plan_.swap(plan);
}

}  // namespace detail

Destinations::Destinations(const Tensors& tensors)
    : targets_(std::make_shared<detail::Targets>(tensors)) {}

Destinations::Destinations(const ShardedTensors& tensors)
    : targets_(std::make_shared<detail::Targets>(tensors)) {}

}  // namespace tensorbus

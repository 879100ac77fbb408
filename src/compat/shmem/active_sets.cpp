#include "compat/shmem/active_sets.hpp"

#include <atomic>
#include <tensorbus/bus.hpp>

#include "base/error.hpp"
#include "compat/shmem/access.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

struct Notice {
  /// A hash of the name of the set that it is for, set last. Zero if there is none.
  std::uint64_t key;
  UniqueId id;
};

int member_of(const ActiveSet& set, int index) noexcept {
  return set.start + (index << set.log_stride);
}

/// This PE's place in the set.
int check_set(const ActiveSet& set, const Group& world) {
  const auto described = [&] {
    return text("the active set of {} PEs from PE {}, 2^{} apart,", set.size, set.start,
                set.log_stride);
  };
  if (set.start < 0 || set.size < 1 || set.log_stride < 0 || set.log_stride > 30 ||
      set.start + (std::int64_t{set.size - 1} << set.log_stride) >= world.size()) {
    fail<InvalidArgument>("{} does not lie within PEs 0 to {}", described(), world.size() - 1);
  }
  const int index = (world.rank() - set.start) >> set.log_stride;
  if (index < 0 || index >= set.size || member_of(set, index) != world.rank()) {
    fail<InvalidArgument>("{} does not hold this PE", described());
  }
  return index;
}

}  // namespace

ActiveSets::ActiveSets(Job& job)
    : job_(job),
      arrivals_(job.allocate_words(job.world().size())),
      notice_(job.allocate_words(sizeof(Notice) / 8)),
      awaited_(static_cast<std::size_t>(job.world().size())) {}

Group ActiveSets::find(const char* routine, ActiveSet set) {
  const int index = check_set(set, job_.world());
  // Only threads can be in two collectives on one set at once, each with a pSync of its own.
  if (job_.thread_level() != SHMEM_THREAD_MULTIPLE) set.sync = nullptr;
  if (set.size == job_.world().size() && set.sync == nullptr) return job_.world();
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = groups_.find(set); known != groups_.end()) return known->second;
  }
  await_members(routine, set);
  Group group = join(routine, set, index);
  const std::scoped_lock lock(mutex_);
  return groups_.emplace(set, std::move(group)).first->second;
}

Group ActiveSets::join(const char* routine, const ActiveSet& set, int index) {
  const std::string name = name_of(set);
  const JoinOptions patiently{.timeout = forever};
  bool is_local = true;
  for (int other = 0; other < set.size; ++other)
    is_local &= job_.world().is_local(member_of(set, other));
  if (is_local) return Bus().join(job_.world().name() + name, index, set.size, patiently);

  auto& [key, shown] = *static_cast<Notice*>(notice_.tensor.data<void>());
  const std::uint64_t own_key = std::hash<std::string>()(name) | 1U;
  if (index > 0) {
    const Target first{routine, SHMEM_CTX_DEFAULT, set.start};
    job_.wait([&] { return change<std::uint64_t>(first, &key, Change::none, 0) == own_key; },
              set.start);
    UniqueId id;
    get(first, &id, &shown, {1, sizeof id});
    return Bus().join(id, index, set.size, patiently);
  }
  const std::scoped_lock lock(showing_);
  shown = job_.world().unique_id();
  std::atomic_ref(key).store(own_key);
  Group group = Bus().join(shown, index, set.size, patiently);
  std::atomic_ref(key).store(0);
  return group;
}

// A join would wait for ever for a PE that has exited.
void ActiveSets::await_members(const char* routine, const ActiveSet& set) {
  auto* const arrivals = arrivals_.tensor.data<std::uint64_t>();
  std::vector<std::uint64_t> awaited;
  for (int index = 0; index < set.size; ++index) {
    const int member = member_of(set, index);
    change<std::uint64_t>({routine, SHMEM_CTX_DEFAULT, member}, arrivals + job_.world().rank(),
                          Change::add, 1);
    const std::scoped_lock lock(mutex_);
    awaited.push_back(++awaited_.data()[member]);
  }
  for (int index = 0; index < set.size; ++index) {
    const std::atomic_ref count(arrivals[member_of(set, index)]);
    job_.wait([&] { return count >= awaited.data()[index]; }, member_of(set, index));
  }
}

std::string ActiveSets::name_of(const ActiveSet& set) const {
  std::string name = text("/pes-{}-{}-{}", set.start, set.log_stride, set.size);
  if (set.sync == nullptr) return name;
  const Block& block = job_.blocks().find(set.sync, sizeof *set.sync, Use::write, "pSync");
  return text("{}-{}-{}", name, block.number, block.offset_of(set.sync));
}

void ActiveSets::forget(const Block& block) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(groups_,
                [&](const auto& entry) { return block.offset_of(entry.first.sync) < block.bytes; });
}

}  // namespace tensorbus::shmem

// The deprecated collectives name their PEs by a triplet, and no other PE takes part. So those PEs
// cannot split a team off: they join a group of their own, the first time that they need it.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tensorbus/group.hpp>

#include "compat/shmem/blocks.hpp"

namespace tensorbus::shmem {

class Job;

struct ActiveSet {
  int start = 0;
  int log_stride = 0;
  int size = 0;
  const long* sync = nullptr;

  auto operator<=>(const ActiveSet&) const = default;
};

class ActiveSets : Immovable {
 public:
  /// Collective.
  explicit ActiveSets(Job& job);

  [[nodiscard]] Group find(const char* routine, ActiveSet set);
  /// Leaves the groups whose pSync lies in a block that is about to go.
  void forget(const Block& block);
  void leave_all() noexcept { groups_.clear(); }

 private:
  void await_members(const char* routine, const ActiveSet& set);
  [[nodiscard]] Group join(const char* routine, const ActiveSet& set, int index);
  [[nodiscard]] std::string name_of(const ActiveSet& set) const;

  Job& job_;
  /// Symmetric. For each PE, how often it has come to join a group with this one.
  const Block& arrivals_;
  /// Symmetric. The first PE of a set that spans hosts shows the others its id there.
  const Block& notice_;
  std::mutex showing_;
  /// Guards the next two.
  std::mutex mutex_;
  std::vector<std::uint64_t> awaited_;
  std::map<ActiveSet, Group> groups_;
};

}  // namespace tensorbus::shmem

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "group/roster.hpp"
#include "memory/host_access.hpp"

namespace tensorbus::group {

/// One rank's use of its team's semaphores, on which streams wait for each other. They lie in the
/// host's memory and end as they began, so a graph can replay them, and the host can release them.
class Semaphores : Immovable {
 public:
  /// The members are ranks of the whole group.
  Semaphores(Backend& backend, const Block& team, std::vector<int> members, int rank);

  /// Queue the two halves of a barrier with those ranks. Its parity should differ from the last
  /// one's, which is then never waited for.
  void signal(Track track, bool parity, std::span<const int> ranks, void* stream) const;
  void await(Track track, bool parity, std::span<const int> ranks, void* stream) const;

  /// Ends every wait of this rank's, now and later.
  void release() const noexcept;
  /// A rank of the whole group that has not answered a signal. With a roster, only one that has
  /// left, and so never will.
  [[nodiscard]] std::optional<int> find_late(const Roster* roster) const noexcept;

 private:
  [[nodiscard]] Semaphore& between(int from, int to, int set) const noexcept;
  /// Waits for one flag of each semaphore, clears it, and sets the other.
  void pass(Track track, bool parity, std::span<const int> ranks, bool signals, void* stream) const;

  Backend& backend_;
  std::vector<int> members_;
  int size_;
  int rank_;
  Memory team_;
  HostAccess access_;
};

}  // namespace tensorbus::group

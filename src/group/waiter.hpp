#pragma once

#include <functional>
#include <optional>

#include "base/deadline.hpp"
#include "group/team.hpp"
#include "sync/spin.hpp"

namespace tensorbus::group {

/// The waits of one call, which share its timeout. Each spins or yields, and then sleeps.
class Waiter {
 public:
  /// Finds a rank of the team that has left, and without which the wait cannot end.
  using Deserter = std::function<std::optional<int>()>;

  Waiter(Team& team, Duration timeout) noexcept : team_(team), timeout_(timeout) {}

  /// False if the time runs out. Throws if the group fails first, and yields to Ctrl-C. Once
  /// `ready` has been true it is not called again.
  template <class Ready, class Find>
  [[nodiscard]] bool wait(sync::Bell& bell, Ready ready, Find deserter) {
    for (int looks = team_.world().is_crowded() || team_.spans_hosts() ? 1 : looks_in_a_burst;
         looks > 0; --looks) {
      if (ready()) return true;
      sync::relax();
    }
    return wait_long(bell, std::ref(ready), std::ref(deserter));
  }

 private:
  static constexpr int looks_in_a_burst = 64;

  [[nodiscard]] bool wait_long(sync::Bell& bell, const std::function<bool()>& ready,
                               const Deserter& deserter);
  [[nodiscard]] bool drive_bridge(const std::function<bool()>& ready) const;
  [[nodiscard]] Failure find_failure(const Deserter& deserter) const;

  Team& team_;
  Duration timeout_;
  /// Most calls never read the clock.
  std::optional<Deadline> deadline_;
};

/// Finds out whether every other rank that could still write the signals sleeps, for ever, in a
/// wait that none can end.
class Standstill {
 public:
  /// With no signals, any rank could.
  Standstill(const World& world, const Region* signals) noexcept
      : world_(world), signals_(signals) {}

  /// Call it again and again: it takes some looks by each of them to be sure.
  [[nodiscard]] bool is_certain();

 private:
  const World& world_;
  const Region* signals_;
  std::vector<std::uint64_t> stalls_;
  int confirmations_ = 0;
};

}  // namespace tensorbus::group

// Teams and contexts, behind handles that can be checked.
#pragma once

#include <tensorbus/shmem/detail/constants.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <tensorbus/group.hpp>
#include <vector>

#include "base/immovable.hpp"

namespace tensorbus::shmem {

[[nodiscard]] int first_on_host(const Group& world);

struct Team {
  Group group;
  shmem_team_t handle = SHMEM_TEAM_INVALID;
  shmem_team_config_t config{};
  /// What the world calls each of its PEs.
  std::vector<int> members{};

  [[nodiscard]] int in_world(int pe) const {
    if (static_cast<std::size_t>(pe) >= members.size()) refuse(pe);
    return members.data()[pe];
  }

 private:
  [[noreturn]] void refuse(int pe) const;
};

/// A team's handle is its slot and, above that, a count of the teams made before it. A context has
/// no state of its own, so its handle is its team's with a number above that.
class Teams : Immovable {
 public:
  /// Collective. It makes the two teams that the standard defines.
  explicit Teams(const Group& world);
  ~Teams();

  [[nodiscard]] shmem_team_t add(Group group, shmem_team_config_t config);
  void remove(shmem_team_t handle);
  void leave_all_but_world() noexcept;
  [[nodiscard]] shmem_ctx_t new_context(shmem_team_t handle);

  [[nodiscard]] const Team& find(shmem_team_t handle) const {
    return find(reinterpret_cast<std::uintptr_t>(handle), "team");
  }
  [[nodiscard]] const Team& find(shmem_ctx_t context) const {
    return find(reinterpret_cast<std::uintptr_t>(context) & UINT32_MAX, "context");
  }

 private:
  static constexpr std::size_t slot_count = 4096;

  [[nodiscard]] const Team& find(std::uintptr_t handle, const char* role) const {
    const Team* team = slots_[handle % slot_count].load(std::memory_order_acquire);
    if (team == nullptr || reinterpret_cast<std::uintptr_t>(team->handle) != handle)
      refuse(handle, role);
    return *team;
  }
  [[noreturn]] static void refuse(std::uintptr_t handle, const char* role);

  Group world_;
  /// Held to fill or empty a slot. The first is never filled.
  std::mutex mutex_;
  std::array<std::atomic<const Team*>, slot_count> slots_{};
  std::atomic<std::uint32_t> contexts_made_{0};
};

}  // namespace tensorbus::shmem

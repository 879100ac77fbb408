#include "compat/shmem/teams.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tensorbus::shmem {
namespace {

constexpr std::size_t last_predefined = 2;

/// It outlasts a finalisation, so that a handle from before one is refused.
std::uint32_t teams_made = 0;

}  // namespace

int first_on_host(const Group& world) {
  int pe = 0;
  while (!world.is_local(pe)) ++pe;
  return pe;
}

void Team::refuse(int pe) const {
  fail<InvalidArgument>("PE {} is out of range: {} are 0 to {}", pe,
                        handle == SHMEM_TEAM_WORLD ? "the PEs" : "the team's PEs",
                        members.size() - 1);
}

Teams::Teams(const Group& world) : world_(world) {
  static_cast<void>(add(world, {}));
  static_cast<void>(add(*world.split(first_on_host(world)), {}));
}

Teams::~Teams() {
  for (const auto& slot : slots_) delete slot.load();
}

shmem_team_t Teams::add(Group group, shmem_team_config_t config) {
  const std::scoped_lock lock(mutex_);
  const auto slot = std::find(slots_.begin() + 1, slots_.end(), nullptr);
  if (slot == slots_.end()) {
    fail<Unsupported>("this PE is in {} teams, which is the limit; destroy some", slot_count - 1);
  }
  auto handle = static_cast<std::uintptr_t>(slot - slots_.begin());
  if (handle > last_predefined) handle = (handle + ++teams_made * slot_count) & UINT32_MAX;
  Team team{std::move(group), reinterpret_cast<shmem_team_t>(handle), config};
  for (int pe = 0; pe < team.group.size(); ++pe) {
    team.members.push_back(*team.group.translate(pe, world_));
  }
  slot->store(new Team(std::move(team)), std::memory_order_release);
  return reinterpret_cast<shmem_team_t>(handle);
}

void Teams::remove(shmem_team_t handle) {
  const std::size_t slot = reinterpret_cast<std::uintptr_t>(find(handle).handle) % slot_count;
  if (slot <= last_predefined) fail<InvalidArgument>("a predefined team cannot be destroyed");
  const std::scoped_lock lock(mutex_);
  delete slots_[slot].exchange(nullptr);
}

void Teams::leave_all_but_world() noexcept {
  for (std::size_t slot = last_predefined; slot < slot_count; ++slot) {
    delete slots_[slot].exchange(nullptr);
  }
}

shmem_ctx_t Teams::new_context(shmem_team_t handle) {
  const std::uintptr_t number = contexts_made_++ % INT32_MAX + 1;
  return reinterpret_cast<shmem_ctx_t>(reinterpret_cast<std::uintptr_t>(find(handle).handle) |
                                       number << 32U);
}

void Teams::refuse(std::uintptr_t handle, const char* role) {
  if (handle == 0) fail<InvalidArgument>("the {} is the invalid handle", role);
  fail<InvalidArgument>("the {} was never made, or the team has been destroyed", role);
}

}  // namespace tensorbus::shmem

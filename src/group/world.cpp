#include "group/world.hpp"

#include <sched.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <set>

#include "base/error.hpp"

namespace tensorbus::group {
namespace {

/// A process that exits without closing its groups has left them, not died. The process lock guards
/// the set.
std::set<World*>& open_worlds() {
  static auto* const worlds = [] {
    static_cast<void>(std::atexit([] {
      const os::ProcessLock lock;
      for (const World* world : open_worlds()) {
        if (world->is_this_process()) world->seat(world->rank()).life.close();
      }
    }));
    return new std::set<World*>;
  }();
  return *worlds;
}

void note_cores(Seat& seat) noexcept {
  if (::sched_getaffinity(0, sizeof seat.cores, reinterpret_cast<cpu_set_t*>(&seat.cores)) != 0) {
    seat.cores.fill(UINT64_MAX);
  }
}

[[noreturn]] void fail_with(Failure failure) {
  const auto [cause, rank, detail] = failure;
  switch (cause) {
    case Cause::died: fail<PeerDied>("rank {} of the group died", rank);
    case Cause::left:
      fail<PeerDied>("rank {} of the group left while rank {} needed it", rank, detail);
    case Cause::aborted:
      fail<PeerDied>("rank {} of the group aborted with status {}", rank, detail);
    case Cause::timed_out:
      fail<Timeout>("rank {} of the group timed out waiting for rank {}", rank, detail);
    case Cause::gave_up: fail<PeerDied>("rank {} of the group broke off a call halfway", rank);
    case Cause::mismatched:
      fail<InvalidArgument>("rank {} of the group expected another size or dtype than rank {} sent",
                            rank, detail);
    default: fail<Corrupt>("the group's record of its failure is damaged");
  }
}

}  // namespace

World::World(std::string name, const Block& block, int rank, int size, os::Descriptor claim)
    : name_(std::move(name)),
      rank_(rank),
      size_(size),
      memory_(block.map(world_bytes(static_cast<std::size_t>(size)))),
      header_(reinterpret_cast<WorldHeader*>(memory_.get())),
      seats_(reinterpret_cast<Seat*>(header_ + 1)),
      claim_(std::move(claim)) {
  Seat& own = seat(rank);
  note_cores(own);
  own.life.closed = 0;  // another process may have had this rank, and given up
  pulse_.emplace(own.life);
  own.taken.store(1, std::memory_order_release);  // Release: "taken"
  const os::ProcessLock lock;
  open_worlds().insert(this);
}

World::~World() {
  leave();
  const os::ProcessLock lock;
  open_worlds().erase(this);
}

void World::start() noexcept {
  decltype(Seat::cores) all{};
  for (const Seat& other : std::span(seats_, static_cast<std::size_t>(size_))) {
    if (other.taken.load(std::memory_order_acquire) == 0) continue;  // Acquire: "taken"
    for (std::size_t word = 0; word < all.size(); ++word) all[word] |= other.cores[word];
  }
  int cores = 0;
  for (const std::uint64_t word : all) cores += std::popcount(word);
  crowded_ = cores < size_;
}

void World::leave() noexcept {
  if (!is_this_process() || left_.exchange(true)) return;
  release_name();
  seat(rank_).life.close();
  pulse_.reset();
  regions_.end_all();
}

Failure World::find_failure() const noexcept {
  if (const Failure known = failure(); known.cause != Cause::none) return known;
  for (int rank = 0; rank < size_; ++rank) {
    if (life_of(rank) == sync::Life::ended) return failure_of(Cause::died, rank);
  }
  return {};
}

bool World::record(Cause cause, int rank, int detail) noexcept {
  release_name();
  Failure none;
  return header_->failure.compare_exchange_strong(none, failure_of(cause, rank, detail));
}

void World::raise(Failure failure) {
  record(failure.cause, failure.rank, failure.detail);
  fail_with(this->failure());
}

void World::fail_closed() { fail<Closed>("this rank has left the group"); }

void World::release_name() noexcept {
  const os::ProcessLock lock;
  claim_.close();
}

}  // namespace tensorbus::group

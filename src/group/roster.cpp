#include "group/roster.hpp"

#include "base/error.hpp"

namespace tensorbus::group {
namespace {

[[noreturn]] void throw_fault(const Seat& seat, int rank, int other) {
  using enum gpu::detail::Fault;
  const std::string kernel = text("a kernel of rank {} of the group", rank);
  switch (seat.fault) {
    case timed_out:
      fail<Timeout>("{} timed out waiting for {}: it saw {}, and awaited {}", kernel,
                    other < 0 ? "a signal" : text("rank {}", other), seat.seen.load(),
                    seat.awaited.load());
    case disagreed:
      fail<InvalidArgument>("{} made another collective call than rank {}'s", kernel, other);
    case bad_address:
      fail<InvalidArgument>("{} named an address that is misaligned or not symmetric", kernel);
    case bad_rank: fail<InvalidArgument>("{} named rank {}, which is out of range", kernel, other);
    case concurrent_collectives:
      fail<InvalidArgument>("{} had two blocks in one team's collectives at once", kernel);
    default: fail<Corrupt>("{} reported an unknown fault", kernel);
  }
}

}  // namespace

Roster::Roster(const Block& block, int rank, int size)
    : rank_(rank),
      size_(size),
      memory_(block.map(world_bytes(static_cast<std::size_t>(size)))),
      header_(reinterpret_cast<WorldHeader*>(memory_.get())),
      seats_(reinterpret_cast<Seat*>(header_ + 1)) {}

Failure Roster::find_failure() const noexcept {
  if (const Failure known = failure(); known.cause != Cause::none) return known;
  for (int rank = 0; rank < size_; ++rank) {
    if (life_of(rank) == sync::Life::ended) return failure_of(Cause::died, rank);
  }
  return {};
}

void Roster::keep_first(Failure failure) const noexcept {
  Failure none;
  header_->failure.compare_exchange_strong(none, failure);
}

void Roster::vacate() const noexcept {
  if (life_of(rank_) == sync::Life::closed) return;
  if (find_failure().cause == Cause::none) seat(rank_).lost = true;
  seat(rank_).life.close();
}

void Roster::throw_failure() const {
  const auto [cause, rank, detail] = failure();
  switch (cause) {
    case Cause::died: fail<PeerDied>("rank {} of the group died", rank);
    case Cause::left:
      fail<PeerDied>(
          "rank {} of the group left while rank {} needed it{}", rank, detail,
          rank < size_ && life_of(rank) == sync::Life::alive ? ", by closing their team" : "");
    case Cause::aborted:
      fail<PeerDied>("rank {} of the group aborted with status {}", rank, detail);
    case Cause::timed_out:
      if (detail == rank)
        fail<Timeout>("rank {} of the group timed out waiting for itself, or for its own stream",
                      rank);
      fail<Timeout>("rank {} of the group timed out waiting for rank {}", rank, detail);
    case Cause::gave_up: fail<PeerDied>("rank {} of the group broke off a call halfway", rank);
    case Cause::mismatched:
      fail<InvalidArgument>(
          "rank {} of the group expected another size, dtype or kind of memory than rank {} sent",
          rank, detail);
    case Cause::cut_off:
      fail<PeerDied>("rank {} of the group has died, or its link to rank {} is cut", rank, detail);
    case Cause::damaged:
      fail<Corrupt>("a message from rank {} of the group to rank {} was damaged", rank, detail);
    case Cause::kernel:
      if (rank < size_) throw_fault(seat(rank), rank, detail);
      [[fallthrough]];
    default: fail<Corrupt>("the group's record of its failure is damaged");
  }
}

}  // namespace tensorbus::group

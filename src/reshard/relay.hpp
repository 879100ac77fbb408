#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "reshard/lanes.hpp"
#include "reshard/move.hpp"
#include "reshard/scratch.hpp"

namespace tensorbus::resharding {

/// One rank's part in passing parcels through scratch memory. The first bases of a run are the
/// ranks' scratch memory, in order.
class Relay {
 public:
  Relay() = default;
  Relay(std::int64_t rounds, int ranks) noexcept : rounds_(rounds), ranks_(ranks) {}

  /// The same on every rank.
  [[nodiscard]] std::int64_t rounds() const noexcept { return rounds_; }

  /// Where a sender would have the parcel if its lane were as wide as it is long.
  [[nodiscard]] static Region staged(const Lane& lane, const Booking& booking, int sender,
                                     Geometry packed);
  /// The destination is staged().
  void send(Move move, const Lane& lane, const Booking& booking);
  /// Some of the sources are staged().
  void receive(Move move, const Lane& lane, const Booking& booking);
  /// Called after the last of those.
  void finish();

  void run(group::Call& call, const Scratch& scratch, std::span<std::byte*> bases,
           RunOptions options) const;

 private:
  struct Leg {
    Move move;
    std::int64_t position;
    std::int64_t width;
    /// Of an outgoing one.
    std::set<int> readers{};

    [[nodiscard]] std::int64_t first_round() const noexcept { return position / width; }
  };
  class Sweep;

  std::int64_t rounds_ = 0;
  int ranks_ = 0;
  /// Each in the order of their first rounds.
  std::vector<Leg> outgoing_;
  std::vector<Leg> incoming_;
};

}  // namespace tensorbus::resharding

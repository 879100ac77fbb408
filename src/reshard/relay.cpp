#include "reshard/relay.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "device/registry.hpp"

namespace tensorbus::resharding {

/// Goes through the legs of one direction, a round at a time. Nothing is kept for each round, of
/// which a large model has thousands.
class Relay::Sweep {
 public:
  Sweep(std::span<const Leg> legs, int ranks) noexcept : waiting_(legs), ranks_(ranks) {}

  /// If there is a shipper, it is told what the program stages.
  [[nodiscard]] CopyProgram program_for(std::int64_t round, Shipper* shipper = nullptr) {
    for (; !waiting_.empty() && waiting_[0].first_round() == round;
         waiting_ = waiting_.subspan(1)) {
      running_.push_back(waiting_.data());
    }
    CopyProgram program;
    for (const Leg* leg : running_) {
      add(program, *leg, round);
      if (shipper != nullptr) note_staged(*shipper, *leg, round);
    }
    std::erase_if(running_, [&](const Leg* leg) {
      return elements_before(*leg, round + 1) == leg->move.regions[0].geometry.size();
    });
    return program;
  }

 private:
  /// They travel in eights, which are whole bytes of any dtype.
  static std::int64_t elements_before(const Leg& leg, std::int64_t round) noexcept {
    const Geometry& source = leg.move.regions[1].geometry;
    const std::int64_t bytes = std::max<std::int64_t>(round * leg.width - leg.position, 0);
    return std::min(divide_up(bytes, source.dtype.element_bits()) * 8, source.size());
  }

  static void note_staged(Shipper& shipper, const Leg& leg, std::int64_t round) {
    const Region& staged = leg.move.regions[0];
    const auto offset_of = [&](std::int64_t later) {
      const std::int64_t bits = elements_before(leg, later) * staged.geometry.dtype.element_bits();
      return staged.start.offset - round * leg.width + divide_up(bits, 8);
    };
    shipper.add(leg.readers, offset_of(round), offset_of(round + 1));
  }

  void add(CopyProgram& program, const Leg& leg, std::int64_t round) const {
    for (Move& part :
         leg.move.range(elements_before(leg, round), elements_before(leg, round + 1))) {
      for (Region& region : part.regions) {
        if (std::cmp_less(region.start.base, ranks_)) region.start.offset -= round * leg.width;
      }
      part.add_to(program);
    }
  }

  std::span<const Leg> waiting_;
  std::vector<const Leg*> running_;
  int ranks_;
};

Region Relay::staged(const Lane& lane, const Booking& booking, int sender, Geometry packed) {
  const auto base = static_cast<std::uint32_t>(sender);
  return {{&host_backend(), base, lane.offsets.at(sender) + booking.position}, std::move(packed)};
}

void Relay::send(Move move, const Lane& lane, const Booking& booking) {
  move.check();
  move.simplify();
  outgoing_.push_back({std::move(move), booking.position, lane.width, booking.readers});
}

void Relay::receive(Move move, const Lane& lane, const Booking& booking) {
  move.check();
  move.simplify();
  incoming_.push_back({std::move(move), booking.position, lane.width});
}

void Relay::finish() {
  std::ranges::stable_sort(outgoing_, {}, &Leg::first_round);
  std::ranges::stable_sort(incoming_, {}, &Leg::first_round);
}

// A half is written again two rounds later. By then every rank has made the step between, and so
// has finished reading it.
void Relay::run(group::Call& call, const Scratch& scratch, std::span<std::byte*> bases,
                RunOptions options) const {
  // Stores past the cache suit the scratch memory too: a cached store must first take its line back
  // from the cores that read it.
  options.job_bytes = rounds_ * round_bytes;
  Sweep outgoing(outgoing_, ranks_);
  Sweep incoming(incoming_, ranks_);
  for (std::int64_t round = 0; round < rounds_; ++round) {
    for (int rank = 0; rank < ranks_; ++rank) bases.data()[rank] = scratch.of(rank, round);
    Shipper shipper(call.team(), scratch, round);
    outgoing.program_for(round, call.team().spans_hosts() ? &shipper : nullptr).run(bases, options);
    shipper.send();
    call.step();
    incoming.program_for(round).run(bases, options);
  }
}

}  // namespace tensorbus::resharding

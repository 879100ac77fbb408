#include "reshard/scratch.hpp"

#include <algorithm>

#include "device/registry.hpp"
#include "group/bridge.hpp"
#include "memory/segment.hpp"
#include "reshard/lanes.hpp"

namespace tensorbus::resharding {
namespace {

constexpr std::int64_t both_halves = 2 * round_bytes;

/// Whose memory on a host holds a rank's scratch, and how many others' come before it there.
struct Berth {
  int holder;
  int index;
};

std::vector<Berth> berths_on(const Team& team, int host) {
  const group::Hosts& hosts = team.hosts();
  std::vector<Berth> berths;
  std::map<int, int> guests;
  for (int rank = 0; rank < team.size(); ++rank) {
    const int porter = hosts.porter_for(rank, host);
    berths.push_back(hosts.of(rank) == host ? Berth{rank, 0} : Berth{porter, ++guests[porter]});
  }
  return berths;
}

/// Every rank's memory must be of one length.
std::int64_t bytes_for_each(const Team& team) {
  int most = 0;
  for (int host = 0; host < team.hosts().count(); ++host) {
    for (const Berth& berth : berths_on(team, host)) most = std::max(most, berth.index);
  }
  return (most + 1) * both_halves;
}

}  // namespace

Scratch::Scratch(group::Call& call) {
  Team& team = call.team();
  const std::int64_t bytes = bytes_for_each(team);
  const auto own = Segment::allocate(host_backend(), bytes);
  const std::vector<group::Copy> copies =
      share_memory(call, group::Loan::of_segment(own->address(), bytes));
  first_id_ = team.id() + team.collectives().regions_made + 1;
  team.collectives().regions_made += copies.size();
  for (const auto [holder, index] : berths_on(team, team.hosts().of(team.rank()))) {
    const group::Memory& held = copies.data()[holder].memory;
    const std::uint64_t id = first_id_ + by_rank_.size();
    by_rank_.emplace_back(held, held.get() + index * both_halves);
    if (holder != team.rank() || index == 0) continue;
    exposures_.push_back(
        team.world().exposures().add(id, {&host_backend(), by_rank_.back(), both_halves}));
  }
  call.reopen();
}

std::byte* Scratch::of(int rank, std::int64_t round) const noexcept {
  return by_rank_.data()[rank].get() + round % 2 * round_bytes;
}

void Shipper::add(const std::set<int>& readers, std::int64_t begin, std::int64_t end) {
  for (const int reader : readers) {
    if (begin < end && !team_.is_local(reader)) ranges_[team_.hosts().of(reader)][begin] = end;
  }
}

// Parcels start on cache lines, so ranges that all but touch go as one.
void Shipper::send() const {
  const int own = team_.rank();
  const group::Memory& memory = scratch_.by_rank_.data()[own];
  for (const auto& [host, ranges] : ranges_) {
    for (auto range = ranges.begin(); range != ranges.end();) {
      auto [begin, end] = std::pair<std::int64_t, std::int64_t>(*range);
      for (; range != ranges.end() && range->first - end < 64; ++range) {
        end = std::max(end, range->second);
      }
      const std::byte* first = scratch_.of(own, round_) + begin;
      const group::Head head{.object = scratch_.first_id_ + static_cast<std::uint64_t>(own),
                             .offset = first - memory.get()};
      team_.world().bridge()->mirror(team_.world_rank(team_.hosts().porter_for(own, host)), head,
                                     {first, static_cast<std::size_t>(end - begin)}, memory);
    }
  }
}

}  // namespace tensorbus::resharding

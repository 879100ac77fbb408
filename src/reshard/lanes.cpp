#include "reshard/lanes.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "shape/geometry.hpp"

namespace tensorbus::resharding {
namespace {

constexpr std::int64_t cache_line = 64;

struct Load {
  std::int64_t bytes = 0;
  std::int64_t room = round_bytes;
};

}  // namespace

Lanes::Lanes(const std::vector<std::vector<Order>>& orders, std::span<const DType> dtypes) {
  for (int rank = 0; rank < std::ssize(orders); ++rank) book(rank, orders.data()[rank], dtypes);
  count_rounds();
  place_lanes();
}

// A parcel joins a lane of the first rank that orders it.
void Lanes::book(int reader, const std::vector<Order>& orders, std::span<const DType> dtypes) {
  std::map<std::vector<int>, std::size_t> lane_from;
  for (const auto& [parcel, senders] : orders) {
    if (parcel.item >= dtypes.size()) fail<Corrupt>("a rank asked for a tensor that none has");
    const auto [booked, is_new] = bookings.try_emplace(parcel);
    Booking& booking = booked->second;
    if (is_new) {
      booking.lane = lane_from.try_emplace(parcel.sources, lanes.size()).first->second;
      if (booking.lane == lanes.size()) lanes.emplace_back();
      Lane& lane = lanes[booking.lane];
      const Geometry packed = Geometry::contiguous(parcel.shape, dtypes[parcel.item]);
      booking.position = lane.bytes;
      lane.bytes = checked_add(lane.bytes, round_up(packed.nbytes(), cache_line));
      lane.overhang = std::max(lane.overhang, round_up(packed.dtype.element_bits(), cache_line));
    }
    booking.readers.insert(reader);
    booking.senders.insert(senders.begin(), senders.end());
    for (const int sender : senders) lanes[booking.lane].offsets[sender] = 0;
  }
}

void Lanes::count_rounds() {
  std::map<int, Load> loads;
  for (const Lane& lane : lanes) {
    for (const auto& [sender, offset] : lane.offsets) {
      loads[sender].bytes = checked_add(loads[sender].bytes, lane.bytes);
      loads[sender].room -= lane.overhang + cache_line;
    }
  }
  for (const auto& [sender, load] : loads) {
    if (load.room <= 0) {
      fail<Unsupported>("rank {} sends to too many sets of ranks at once; pass fewer tensors",
                        sender);
    }
    rounds = std::max(rounds, divide_up(load.bytes, load.room));
  }
}

void Lanes::place_lanes() {
  std::map<int, std::int64_t> used;
  for (Lane& lane : lanes) {
    if (lane.offsets.empty() || lane.bytes == 0) fail<Corrupt>("a rank made an empty order");
    lane.width = round_up(divide_up(lane.bytes, rounds), cache_line);
    for (auto& [sender, offset] : lane.offsets) {
      offset = used[sender];
      used[sender] += lane.width + lane.overhang;
    }
  }
}

}  // namespace tensorbus::resharding

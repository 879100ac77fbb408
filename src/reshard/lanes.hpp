// Shares out the ranks' scratch memory. Every rank works out the same answer from the same orders.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <tensorbus/tensor.hpp>
#include <tuple>
#include <vector>

#include "base/limits.hpp"

namespace tensorbus::resharding {

/// What a rank stages in one round. All ranks must have the same figure.
inline constexpr std::int64_t round_bytes = 2 * mebibyte;

/// A box of some ranks' local tensors. It is staged once, however many ranks read it.
struct Parcel {
  std::uint32_t item = 0;
  std::vector<int> sources{};
  Shape start{};
  Shape shape{};

  static auto fields(auto& self) {
    return std::tie(self.item, self.sources, self.start, self.shape);
  }
  friend auto operator<=>(const Parcel&, const Parcel&) = default;
};

struct Order {
  Parcel parcel;
  /// Those of its sources that the reader cannot read directly.
  std::vector<int> senders{};

  static auto fields(auto& self) { return std::tie(self.parcel, self.senders); }
};

/// Parcels from the same sources, end to end. Each round carries the next `width` bytes of them, so
/// the terms of a reduction arrive together.
struct Lane {
  std::int64_t bytes = 0;
  std::int64_t width = 0;
  /// Room for the elements that start within a round's bytes and end beyond them.
  std::int64_t overhang = 0;
  /// Where it lies in the scratch memory of each rank that sends on it.
  std::map<int, std::int64_t> offsets{};
};

struct Booking {
  std::size_t lane = 0;
  /// Within the lane's bytes.
  std::int64_t position = 0;
  std::set<int> senders{};
  std::set<int> readers{};
};

/// Each lane's width is in proportion to its bytes, so every rank has even work in every round.
struct Lanes {
  /// The orders are by rank, and the dtypes by item.
  Lanes(const std::vector<std::vector<Order>>& orders, std::span<const DType> dtypes);

  std::vector<Lane> lanes;
  std::map<Parcel, Booking> bookings;
  std::int64_t rounds = 0;

 private:
  void book(int reader, const std::vector<Order>& orders, std::span<const DType> dtypes);
  void count_rounds();
  void place_lanes();
};

}  // namespace tensorbus::resharding

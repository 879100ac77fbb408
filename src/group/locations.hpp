#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "group/buffer.hpp"
#include "group/call.hpp"
#include "memory/vectors.hpp"

namespace tensorbus::group {

enum class Side : std::uint8_t { source, destination };

/// Tells the other ranks where this one's two tensors lie, and after the open() finds theirs.
class Locations {
 public:
  /// What it takes at the start of the note.
  static constexpr std::int64_t note_bytes = 2 * sizeof(Location);

  /// A null one is not offered.
  Locations(Call& call, const Buffer* source, const Buffer* destination) : call_(call) {
    offer(Side::source, source);
    offer(Side::destination, destination);
  }

  /// Whether every rank's tensor lies in one region. All ranks find the same.
  [[nodiscard]] bool are_symmetric(Side side) const noexcept {
    const Found& own = found_[index(side)];
    for (int rank = 0; own && rank < call_.size(); ++rank) {
      if (of(side, rank).region != own->id) return false;
    }
    return static_cast<bool>(own);
  }

  /// A range of a rank's tensor, if they are.
  [[nodiscard]] std::byte* reach(Side side, int rank, std::int64_t offset,
                                 std::int64_t bytes) const {
    const Region& region = *found_[index(side)].region;
    return region.reach(call_.team().world_rank(rank), of(side, rank).offset, offset + bytes) +
           offset;
  }

 private:
  [[nodiscard]] static std::size_t index(Side side) noexcept {
    return static_cast<std::size_t>(side);
  }

  void offer(Side side, const Buffer* buffer) {
    Found& found = found_[index(side)];
    if (buffer != nullptr) found = call_.team().world().regions().find(*buffer->view);
    const Location location = found ? found->location_of(buffer->data) : Location{};
    std::memcpy(call_.note() + index(side) * sizeof location, &location, sizeof location);
  }

  [[nodiscard]] Location of(Side side, int rank) const noexcept {
    Location location;
    std::memcpy(&location, call_.note_of(rank) + index(side) * sizeof location, sizeof location);
    return location;
  }

  Call& call_;
  std::array<Found, 2> found_;
};

}  // namespace tensorbus::group

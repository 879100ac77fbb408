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
    std::memcpy(call.note(), own_.data(), sizeof own_);
  }

  /// Whether every rank's tensor lies in one region. All ranks find the same.
  [[nodiscard]] bool are_symmetric(Side side) const noexcept {
    const Found& own = found_[index(side)];
    for (int rank = 0; own && rank < call_.size(); ++rank) {
      if (of(side, rank).region != own->id) return false;
    }
    return static_cast<bool>(own);
  }

  /// Whether no rank offered a tensor in symmetric memory.
  [[nodiscard]] bool are_all_ordinary() const noexcept {
    for (int rank = 0; rank < call_.size(); ++rank) {
      if ((of(Side::source, rank).region | of(Side::destination, rank).region) != 0) return false;
    }
    return true;
  }
  /// The same for this rank alone, which it knows before the open().
  [[nodiscard]] bool are_own_ordinary() const noexcept { return !found_[0] && !found_[1]; }

  /// A range of a rank's tensor, if they are symmetric.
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
    if (found) own_[index(side)] = found->location_of(buffer->data);
  }

  [[nodiscard]] Location of(Side side, int rank) const noexcept {
    // To read its own note, a rank would have to fetch it back from another's cache.
    if (rank == call_.rank()) return own_[index(side)];
    Location location;
    std::memcpy(&location, call_.note_of(rank) + index(side) * sizeof location, sizeof location);
    return location;
  }

  Call& call_;
  std::array<Found, 2> found_;
  std::array<Location, 2> own_{};
};

}  // namespace tensorbus::group

// The collectives that only move bytes. A pattern says which: it has incoming(rank) and
// outgoing(rank), each giving a Route.
#pragma once

#include <algorithm>
#include <cstdint>

#include "group/locations.hpp"
#include "group/tuning.hpp"

namespace tensorbus::group {

/// Bytes that go from one rank's source to another's destination.
struct Route {
  std::int64_t source = 0;
  std::int64_t destination = 0;
  std::int64_t bytes = 0;

  /// At most `length` of them, from `at` on.
  [[nodiscard]] Route piece(std::int64_t at, std::int64_t length) const noexcept {
    return {source + at, destination + at, std::clamp<std::int64_t>(bytes - at, 0, length)};
  }
};

template <class Pattern>
class Exchange {
 public:
  /// The longest is that of all the routes between any two ranks.
  Exchange(Call& call, const Buffer& source, const Buffer& destination, const Pattern& pattern,
           std::int64_t longest) noexcept
      : call_(call),
        source_(source.data),
        destination_(destination.data),
        pattern_(pattern),
        longest_(longest),
        stores_(tuning::stores_for(destination.bytes * call.size())) {}

  /// The data travels with the open(), so one step does it all.
  void run_eagerly(const Signature& signature) const {
    stage(call_.note(), 0, longest_);
    call_.open(signature);
    collect<&Call::note_of>(0, longest_);
    keep_own();
  }

  /// After the open() that carried the locations.
  void run(const Locations& locations) const {
    if (locations.are_symmetric(Side::source)) {
      pull(locations);
    } else if (locations.are_symmetric(Side::destination)) {
      push(locations);
    } else {
      return run_staged();
    }
    call_.release();
  }

  // Each rank starts with its next, so that they do not all use one rank's memory at once.
  void pull(const Locations& locations) const {
    keep_own();
    for (int places = 1; places < call_.size(); ++places) {
      const int from = call_.team().after(places);
      const Route route = pattern_.incoming(from);
      if (route.bytes == 0) continue;
      copy_bytes(destination_ + route.destination,
                 locations.reach(Side::source, from, route.source, route.bytes), route.bytes,
                 stores_);
    }
  }

  void push(const Locations& locations) const {
    keep_own();
    for (int places = 1; places < call_.size(); ++places) {
      const int to = call_.team().after(places);
      const Route route = pattern_.outgoing(to);
      if (route.bytes == 0) continue;
      copy_bytes(locations.reach(Side::destination, to, route.destination, route.bytes),
                 source_ + route.source, route.bytes, stores_);
    }
  }

 private:
  void run_staged() const {
    const std::int64_t lane =
        Pattern::is_personal ? tuning::lane_bytes(call_.size()) : tuning::staged_shared_bytes;
    for (std::int64_t at = 0; at < longest_; at += lane) {
      stage(call_.bulk(), at, lane);
      keep_own(at, lane);
      call_.step();
      collect<&Call::bulk_of>(at, lane);
    }
  }

  /// If every rank gets the same bytes they are staged once, and otherwise in a lane for each.
  void stage(std::byte* area, std::int64_t at, std::int64_t lane) const {
    const int end = Pattern::is_personal ? call_.size() : std::min(call_.size(), 2);
    for (int places = 1; places < end; ++places) {
      const int to = call_.team().after(places);
      const Route piece = pattern_.outgoing(to).piece(at, lane);
      if (piece.bytes == 0) continue;
      copy_bytes(area + (Pattern::is_personal ? to * lane : 0), source_ + piece.source,
                 piece.bytes);
    }
  }

  template <auto AreaOf>
  void collect(std::int64_t at, std::int64_t lane) const {
    const std::int64_t offset = Pattern::is_personal ? call_.rank() * lane : 0;
    for (int places = 1; places < call_.size(); ++places) {
      const int from = call_.team().after(places);
      const Route piece = pattern_.incoming(from).piece(at, lane);
      if (piece.bytes == 0) continue;
      copy_bytes(destination_ + piece.destination, (call_.*AreaOf)(from) + offset, piece.bytes,
                 stores_);
    }
  }

  void keep_own(std::int64_t at = 0, std::int64_t length = INT64_MAX) const {
    const Route piece = pattern_.incoming(call_.rank()).piece(at, length);
    if (piece.bytes == 0 || destination_ + piece.destination == source_ + piece.source) return;
    copy_bytes(destination_ + piece.destination, source_ + piece.source, piece.bytes, stores_);
  }

  Call& call_;
  const std::byte* source_;
  std::byte* destination_;
  const Pattern& pattern_;
  std::int64_t longest_;
  Stores stores_;
};

}  // namespace tensorbus::group

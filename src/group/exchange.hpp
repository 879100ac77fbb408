// The collectives that only move bytes. A pattern says which: it has incoming(rank) and
// outgoing(rank), each giving a Route.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "group/far_collectives.hpp"
#include "group/queued_collectives.hpp"
#include "group/tuning.hpp"

namespace tensorbus::group {

template <class Pattern>
class Exchange {
 public:
  /// The longest is that of all the routes between any two ranks.
  Exchange(Call& call, const Buffer& source, const Buffer& destination, const Pattern& pattern,
           std::int64_t longest) noexcept
      : call_(call),
        source_(source),
        destination_(destination),
        pattern_(pattern),
        longest_(longest),
        uses_lanes_(Pattern::is_personal || call.size() <= 2),
        piece_(uses_lanes_ ? tuning::lane_bytes(call.size()) : tuning::staged_bytes),
        stores_(tuning::stores_for(destination.bytes, call.size())) {}

  /// For routes that are known before the open(). Small tensors are staged, even if they are
  /// symmetric.
  template <class Run>
  void open_and_run(const Signature& signature, bool is_large, Run run_symmetric) const {
    if (call_.team().spans_hosts()) return run_across(signature);
    if (call_.is_on_device()) return open_and_queue(signature);
    const std::int64_t noted = Pattern::is_personal ? longest_ * (call_.size() - 1) : longest_;
    if (noted <= std::int64_t{sizeof(Slot::note)}) return run_in_note(signature);
    const bool offers = is_large && !is_in_place();
    const Locations locations(call_, offers ? &source_ : nullptr, offers ? &destination_ : nullptr);
    // If all ranks do this, the first piece travels with the open(), which saves a step.
    if (locations.are_own_ordinary()) stage(0);
    call_.open(signature);
    if (!locations.are_all_ordinary()) return run_symmetric(locations);
    keep_own(0, piece_);
    collect(0);
    run_staged(piece_);
  }

  /// After the open() that carried the locations.
  void run(const Locations& locations) const {
    if (call_.team().spans_hosts()) return run_across(std::nullopt);
    if (call_.is_on_device()) return queue(locations);
    if (locations.are_symmetric(Side::source)) {
      pull(locations);
    } else if (locations.are_symmetric(Side::destination)) {
      push(locations);
    } else {
      return run_staged(0);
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
      copy_bytes(destination_.data + route.destination,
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
                 source_.data + route.source, route.bytes, stores_);
    }
  }

 private:
  void open_and_queue(const Signature& signature) const {
    const bool offers = !is_in_place();
    const Locations locations(call_, offers ? &source_ : nullptr, offers ? &destination_ : nullptr);
    call_.open(signature);
    queue(locations);
  }

  [[nodiscard]] Routes list_routes() const {
    Routes routes;
    for (int rank = 0; rank < call_.size(); ++rank) {
      routes.in.push_back(pattern_.incoming(rank));
      routes.out.push_back(pattern_.outgoing(rank));
    }
    return routes;
  }

  void queue(const Locations& locations) const {
    queue_exchange(call_, {source_, destination_, locations}, list_routes(), Pattern::is_personal,
                   longest_);
  }

  void run_across(const std::optional<Signature>& signature) const {
    exchange_across(call_, source_, destination_, list_routes(), Pattern::is_personal, longest_,
                    signature);
  }

  /// Then only staging reads each piece before it is overwritten.
  [[nodiscard]] bool is_in_place() const noexcept {
    return Pattern::is_personal && source_.data == destination_.data;
  }

  /// The data shares a cache line with the open().
  void run_in_note(const Signature& signature) const {
    const std::int64_t stride = Pattern::is_personal ? longest_ : 0;
    const int others = call_.size() - 1;
    for (int places = 1; places <= (Pattern::is_personal ? others : std::min(others, 1));
         ++places) {
      give(call_.note() + (places - 1) * stride, call_.team().after(places), 0);
    }
    call_.open(signature);
    for (int places = 1; places <= others; ++places) {
      const int from = call_.team().after(places);
      take(call_.note_of(from) + (others - places) * stride, from, 0);
    }
    keep_own();
  }

  void run_staged(std::int64_t from) const {
    for (std::int64_t at = from; at < longest_; at += piece_) {
      stage(at);
      keep_own(at, piece_);
      call_.step();
      collect(at);
    }
  }

  void stage(std::int64_t at) const {
    if (!uses_lanes_) return give(call_.bulk(), call_.team().after(1), at);
    for (int places = 1; places < call_.size(); ++places) {
      const int to = call_.team().after(places);
      give(lane(call_.rank(), to), to, at);
    }
  }

  void collect(std::int64_t at) const {
    for (int places = 1; places < call_.size(); ++places) {
      const int from = call_.team().after(places);
      take(uses_lanes_ ? lane(from, call_.rank()) : call_.bulk_of(from), from, at);
    }
    call_.team().collectives().lanes_swapped ^= uses_lanes_;
  }

  [[nodiscard]] std::byte* lane(int from, int to) const noexcept {
    if (call_.team().collectives().lanes_swapped) std::swap(from, to);
    return call_.team().tray(from).bytes.data() + to * piece_;
  }

  void give(std::byte* area, int to, std::int64_t at) const {
    const Route piece = pattern_.outgoing(to).piece(at, piece_);
    if (piece.bytes != 0) copy_bytes(area, source_.data + piece.source, piece.bytes);
  }

  void take(const std::byte* area, int from, std::int64_t at) const {
    const Route piece = pattern_.incoming(from).piece(at, piece_);
    if (piece.bytes != 0)
      copy_bytes(destination_.data + piece.destination, area, piece.bytes, stores_);
  }

  void keep_own(std::int64_t at = 0, std::int64_t length = INT64_MAX) const {
    const Route piece = pattern_.incoming(call_.rank()).piece(at, length);
    if (piece.bytes == 0 || destination_.data + piece.destination == source_.data + piece.source)
      return;
    copy_bytes(destination_.data + piece.destination, source_.data + piece.source, piece.bytes,
               stores_);
  }

  Call& call_;
  const Buffer& source_;
  const Buffer& destination_;
  const Pattern& pattern_;
  std::int64_t longest_;
  /// Otherwise many ranks get the same bytes, which are staged once, in the slot.
  bool uses_lanes_;
  /// What one step moves along a route.
  std::int64_t piece_;
  Stores stores_;
};

}  // namespace tensorbus::group

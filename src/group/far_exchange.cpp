#include "base/checked.hpp"
#include "group/device_words.hpp"
#include "group/far_collectives.hpp"

namespace tensorbus::group {

void exchange_across(Call& call, const Buffer& source, const Buffer& destination,
                     const Routes& routes, bool is_personal, std::int64_t longest,
                     const std::optional<Signature>& signature) {
  const Hosts& hosts = call.team().hosts();
  const int own = call.rank();
  const int lanes = is_personal ? call.size() : 1;
  const std::int64_t piece = std::min(Slot::bulk_bytes / lanes / 64 * 64, round_up(longest, 64));
  const auto lane_of = [&](int rank) { return is_personal ? rank * piece : 0; };
  const auto stage = [&](int to, std::int64_t at) {
    const Route part = routes.outgoing(to).piece(at, piece);
    read_out(source, part.source, {call.bulk() + lane_of(to), part.bytes});
    return Stretch{call.bulk() + lane_of(to), part.bytes};
  };
  for (std::int64_t at = 0; at < longest || (at == 0 && signature); at += std::max(piece, 1L)) {
    if (is_personal) {
      for (int to = 0; to < call.size(); ++to) call.ship(hosts.of(to), stage(to, at));
    } else {
      call.ship_to_all(stage(own, at));
    }
    at == 0 && signature ? call.open(*signature) : call.step();
    for (int from = 0; from < call.size(); ++from) {
      const Route part = routes.incoming(from).piece(at, piece);
      const bool is_there = !is_personal && from == own &&
                            destination.data + part.destination == source.data + part.source;
      if (is_there) continue;
      write_in(destination, part.destination, call.bulk_of(from) + lane_of(own), part.bytes);
    }
  }
}

}  // namespace tensorbus::group

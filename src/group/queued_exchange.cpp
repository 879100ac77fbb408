#include "group/queued_call.hpp"
#include "group/queued_collectives.hpp"

namespace tensorbus::group {
namespace {

/// Each rank pulls what it is to get if the sources are symmetric, and otherwise pushes.
std::vector<Move> direct_moves(const Ends& ends, const Routes& routes, bool pulls) {
  std::vector<Move> moves;
  for (int rank = 0; rank < std::ssize(routes.in); ++rank) {
    const auto [source, destination, bytes] = pulls ? routes.incoming(rank) : routes.outgoing(rank);
    if (bytes == 0) continue;
    moves.push_back({pulls ? ends.destination.data + destination
                           : ends.locations.reach(Side::destination, rank, destination, bytes),
                     pulls ? ends.locations.reach(Side::source, rank, source, bytes)
                           : ends.source.data + source,
                     bytes});
  }
  return moves;
}

/// If every rank gets the same bytes they are staged once, and otherwise in a lane for each.
void queue_staged(Call& call, const Ends& ends, const Routes& routes, bool is_personal,
                  std::int64_t longest) {
  QueuedCall queued(call);
  const std::vector<std::byte*> scratch = queued.scratch();
  const std::int64_t lane = QueuedCall::scratch_bytes / (is_personal ? call.size() : 1) / 256 * 256;
  const auto lane_of = [&](int from, int to) {
    return scratch.data()[from] + (is_personal ? to * lane : 0);
  };
  const int own = call.rank();
  for (std::int64_t at = 0; at < longest; at += lane) {
    std::vector<Move> staged;
    std::vector<Move> collected;
    for (int rank = 0; rank < call.size(); ++rank) {
      const Route out = routes.outgoing(rank).piece(at, lane);
      const Route in = routes.incoming(rank).piece(at, lane);
      if (rank != own && (is_personal || staged.empty())) {
        staged.push_back({lane_of(own, rank), ends.source.data + out.source, out.bytes});
      }
      const std::byte* from = rank == own ? ends.source.data + in.source : lane_of(rank, own);
      collected.push_back({ends.destination.data + in.destination, from, in.bytes});
    }
    queued.move(std::move(staged));
    queued.barrier();
    queued.move(std::move(collected));
    queued.barrier();
  }
  queued.finish();
}

}  // namespace

void queue_exchange(Call& call, const Ends& ends, const Routes& routes, bool is_personal,
                    std::int64_t longest) {
  if (longest == 0) return;
  const bool pulls = ends.locations.are_symmetric(Side::source);
  if (!pulls && !ends.locations.are_symmetric(Side::destination)) {
    return queue_staged(call, ends, routes, is_personal, longest);
  }
  std::vector<Move> moves = direct_moves(ends, routes, pulls);
  QueuedCall queued(call);
  queued.barrier();
  queued.move(std::move(moves));
  queued.barrier();
  queued.finish();
}

}  // namespace tensorbus::group

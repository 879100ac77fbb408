#include "group/queued_call.hpp"

#include <algorithm>

namespace tensorbus::group {
namespace {

struct Where {
  std::string type;
  Uuid uuid{};

  static auto fields(auto& self) { return std::tie(self.type, self.uuid); }
};

}  // namespace

DeviceSide& connect_devices(Call& call) {
  Backend& backend = *call.queue().backend;
  DeviceSide& side = call.team().device_side(backend);
  if (side.collectives.connected) return side;
  call.reopen();
  const std::vector<Where> all =
      call.gather(Where{std::string(backend.device().type()), backend.uuid()});
  for (int rank = 1; rank < call.size(); ++rank) {
    if (all.data()[rank].type == all[0].type) continue;
    call.refuse("the ranks disagree: rank 0 uses {}, and rank {} uses {}", quote(all[0].type), rank,
                quote(all.data()[rank].type));
  }
  call.reopen();
  for (int rank = 0; rank < call.size(); ++rank) {
    if (call.team().is_local(rank)) reach_peer(backend, all.data()[rank].uuid, rank);
  }
  call.agree();
  side.collectives.one_device =
      std::ranges::count(all, backend.uuid(), &Where::uuid) == call.size();
  side.collectives.connected = true;
  return side;
}

// A team has one set of semaphores and one scratch, so its calls follow each other on any streams.
QueuedCall::QueuedCall(Call& call)
    : call_(call), side_(connect_devices(call)), queue_(call.queue()) {
  if (side_.collectives.last) side_.collectives.last->make_wait(queue_.stream);
}

std::vector<std::byte*> QueuedCall::scratch() {
  SharedRegion& region = side_.collectives.scratch;
  if (!region) {
    call_.reopen();
    region = side_.collectives.heap->allocate(call_, scratch_bytes, 64, "scratch memory");
  }
  std::vector<std::byte*> copies(static_cast<std::size_t>(call_.size()));
  for (int rank = 0; rank < call_.size(); ++rank) {
    copies.data()[rank] = region->copies.data()[call_.team().world_rank(rank)];
  }
  return copies;
}

void QueuedCall::barrier() {
  std::vector<int> others;
  for (int places = 1; places < call_.size(); ++places)
    others.push_back(call_.team().after(places));
  const bool parity = side_.collectives.parity ^= true;
  side_.semaphores->signal(Track::collectives, parity, others, queue_.stream);
  call_.step();
  side_.semaphores->await(Track::collectives, parity, others, queue_.stream);
}

void QueuedCall::move(std::vector<Move> moves) const {
  std::erase_if(moves, [](const Move& move) { return move.bytes == 0 || move.to == move.from; });
  if (!moves.empty()) queue_moves(queue_, moves);
}

void QueuedCall::fold(const Operands& operands, DType dtype, ReduceOp op) const {
  if (operands.count > 0) queue_fold(queue_, operands, dtype, op);
}

void QueuedCall::finish() {
  if (Mark mark = side_.attachment.mark(queue_, call_.timeout())) {
    side_.collectives.last = std::move(mark);
  }
}

}  // namespace tensorbus::group

// Each rank folds one slice of the sources, and writes it for the ranks that want it. Ordinary
// tensors pass through the scratch memory, a piece at a time.
#include "base/checked.hpp"
#include "group/queued_call.hpp"
#include "group/queued_collectives.hpp"

namespace tensorbus::group {
namespace {

/// The start of something, in each rank's copy.
using Copies = std::vector<std::byte*>;

class QueuedReduction {
 public:
  QueuedReduction(Call& call, const Ends& ends, ReduceOp op, int root) noexcept
      : call_(call), ends_(ends), source_(ends.source), op_(op), root_(root) {}

  void reduce_scatter() {
    const Buffer& destination = ends_.destination;
    if (!ends_.locations.are_symmetric(Side::source)) return scatter_staged();
    const Copies sources = reach(Side::source, false);
    QueuedCall queued(call_);
    fold(queued, {destination.data}, sources, call_.rank() * destination.bytes, destination.bytes);
    queued.finish();
  }

  void reduce() {
    const Locations& locations = ends_.locations;
    if (!locations.are_symmetric(Side::source) || !locations.are_symmetric(Side::destination)) {
      return reduce_staged();
    }
    const Copies sources = reach(Side::source, false);
    const Copies destinations = reach(Side::destination, has_root());
    QueuedCall queued(call_);
    fold_own_slice(queued, destinations, sources, source_.bytes);
    queued.finish();
  }

 private:
  [[nodiscard]] bool has_root() const noexcept { return call_.operation() == Operation::reduce; }

  [[nodiscard]] Copies reach(Side side, bool root_only) const {
    Copies copies;
    for (int rank = 0; rank < call_.size(); ++rank) {
      if (root_only && rank != root_) continue;
      copies.push_back(ends_.locations.reach(side, rank, 0, source_.bytes));
    }
    return copies;
  }

  void fold(QueuedCall& queued, const Copies& destinations, const Copies& sources,
            std::int64_t source_offset, std::int64_t bytes) const {
    std::vector<const std::byte*> starts;
    for (const std::byte* source : sources) starts.push_back(source + source_offset);
    queued.barrier();
    queued.fold({destinations, starts, bytes / source_.bytes_of(1)}, source_.dtype, op_);
    queued.barrier();
  }

  void fold_own_slice(QueuedCall& queued, Copies destinations, const Copies& sources,
                      std::int64_t bytes) const {
    // One rank can keep a whole device busy, which then need not switch between processes.
    const int workers = queued.is_on_one_device() ? 1 : call_.size();
    const std::int64_t slice = round_up(divide_up(bytes, workers), 256);
    const std::int64_t offset = std::min(call_.rank() * slice, bytes);
    for (std::byte*& destination : destinations) destination += offset;
    fold(queued, destinations, sources, offset, std::min(slice, bytes - offset));
  }

  void reduce_staged() {
    QueuedCall queued(call_);
    const Copies scratch = queued.scratch();
    const Copies destinations = has_root() ? Copies{scratch.data()[root_]} : scratch;
    std::byte* own = scratch.data()[call_.rank()];
    for (std::int64_t at = 0; at < source_.bytes; at += QueuedCall::scratch_bytes) {
      const std::int64_t bytes = std::min(QueuedCall::scratch_bytes, source_.bytes - at);
      queued.move({{own, source_.data + at, bytes}});
      fold_own_slice(queued, destinations, scratch, bytes);
      if (!has_root() || call_.rank() == root_) {
        queued.move({{ends_.destination.data + at, own, bytes}});
      }
    }
    queued.finish();
  }

  void scatter_staged() {
    QueuedCall queued(call_);
    const Copies scratch = queued.scratch();
    const std::int64_t block = ends_.destination.bytes;
    const std::int64_t lane = QueuedCall::scratch_bytes / call_.size() / 256 * 256;
    std::byte* own = scratch.data()[call_.rank()];
    for (std::int64_t at = 0; at < block; at += lane) {
      const std::int64_t bytes = std::min(lane, block - at);
      std::vector<Move> moves(scratch.size());
      for (int rank = 0; rank < call_.size(); ++rank) {
        moves.data()[rank] = {own + rank * lane, source_.data + rank * block + at, bytes};
      }
      queued.move(std::move(moves));
      fold(queued, {ends_.destination.data + at}, scratch, call_.rank() * lane, bytes);
    }
    queued.finish();
  }

  Call& call_;
  const Ends& ends_;
  const Buffer& source_;
  ReduceOp op_;
  int root_;
};

}  // namespace

void queue_reduction(Call& call, const Ends& ends, ReduceOp op, int root) {
  if (ends.source.bytes == 0) return;
  QueuedReduction reduction(call, ends, op, root);
  call.operation() == Operation::reduce_scatter ? reduction.reduce_scatter() : reduction.reduce();
}

}  // namespace tensorbus::group

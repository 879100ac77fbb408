// All-reduce, reduce and reduce-scatter. Every element is folded in order of rank, by one function,
// so its bits depend neither on who folds it nor on the path that it takes.
#include "base/checked.hpp"
#include "group/far_collectives.hpp"
#include "group/queued_collectives.hpp"
#include "group/tuning.hpp"

namespace tensorbus {
namespace {

using namespace group;

/// Each rank folds one slice of the sources, and delivers it to the ranks that want it.
class Reduction {
 public:
  Reduction(Call& call, const Buffer& source, const Buffer& destination, ReduceOp op, int root = 0)
      : call_(call),
        source_(source),
        destination_(destination),
        signature_(Signature::of(call.operation(), source.dtype, source.count, root, op)),
        reducer_(reducer_for(source.dtype, op)),
        element_(source.bytes_of(1)),
        root_(root),
        scatters_(call.operation() == Operation::reduce_scatter),
        sources_(call.team().collectives().sources),
        destinations_(call.team().collectives().destinations) {}

  void run(const std::optional<Stream>& stream) {
    call_.aim(source_, wants_result(call_.rank()) ? destination_ : source_, stream);
    if (call_.team().spans_hosts()) return reduce_across(call_, source_, destination_, signature_);
    if (call_.is_on_device()) return queue();
    slice_ = scatters_ ? destination_.bytes : 0;
    if (source_.bytes <= tuning::eager_bytes) return run_eagerly();
    if (!scatters_) slice_ = round_up(divide_up(source_.bytes, call_.size()), 64);
    const Locations locations(call_, &source_, &destination_);
    call_.open(signature_);
    const bool direct = locations.are_symmetric(Side::source) &&
                        (scatters_ || locations.are_symmetric(Side::destination));
    direct ? run_directly(locations) : run_staged();
  }

 private:
  struct Range {
    std::int64_t offset;
    std::int64_t bytes;
  };

  [[nodiscard]] bool wants_result(int rank) const noexcept {
    return call_.operation() != Operation::reduce || rank == root_;
  }

  /// At most `length` bytes of a rank's slice, from `at` on.
  [[nodiscard]] Range piece(int rank, std::int64_t at, std::int64_t length) const noexcept {
    const std::int64_t end = std::min((rank + 1) * slice_, source_.bytes);
    const std::int64_t offset = std::min(rank * slice_ + at, end);
    return {offset, std::min(end - offset, length)};
  }

  /// Where this rank keeps the result for that offset of the source.
  [[nodiscard]] std::byte* result_at(std::int64_t offset) const noexcept {
    return destination_.data + offset - (scatters_ ? call_.rank() * slice_ : 0);
  }

  [[nodiscard]] Stores stores() const noexcept {
    return tuning::stores_for(destination_.bytes, call_.size());
  }

  void fold(std::span<std::byte* const> destinations, std::int64_t bytes, Stores stores) const {
    if (bytes > 0) reducer_({destinations, sources_, bytes / element_, stores});
  }

  void queue() const {
    for (const Buffer* buffer : {&source_, &destination_}) {
      if (reinterpret_cast<std::intptr_t>(buffer->data) % element_ == 0) continue;
      fail<InvalidArgument>("the {} is not aligned to its {} bytes", buffer->role, element_);
    }
    const Locations locations(call_, &source_, &destination_);
    call_.open(signature_);
    queue_reduction(call_, {source_, destination_, locations}, static_cast<ReduceOp>(signature_.op),
                    root_);
  }

  // Every rank folds all that it wants, which saves a step.
  void run_eagerly() {
    if (source_.bytes > 0) copy_bytes(call_.note(), source_.data, source_.bytes);
    call_.open(signature_);
    if (!wants_result(call_.rank())) return;
    for (int rank = 0; rank < call_.size(); ++rank) {
      const std::byte* source = rank == call_.rank() ? source_.data : call_.note_of(rank);
      sources_[static_cast<std::size_t>(rank)] = source + call_.rank() * slice_;
    }
    fold({&destination_.data, 1}, destination_.bytes, Stores::cached);
  }

  void run_directly(const Locations& locations) {
    const auto [offset, bytes] = piece(call_.rank(), 0, slice_);
    std::size_t count = 0;
    if (scatters_) destinations_[count++] = destination_.data;
    for (int rank = 0; rank < call_.size(); ++rank) {
      sources_[static_cast<std::size_t>(rank)] = locations.reach(Side::source, rank, offset, bytes);
      if (scatters_ || !wants_result(rank)) continue;
      destinations_[count++] = locations.reach(Side::destination, rank, offset, bytes);
    }
    fold(destinations_.first(count), bytes, stores());
    call_.release();
  }

  // A slot has a lane for each rank's slice. A rank has no need to stage its own, so that lane
  // carries the result of its last piece.
  void run_staged() {
    const std::int64_t lane = tuning::lane_bytes(call_.size());
    std::int64_t at = 0;
    for (; at < slice_; at += lane) {
      stage_pieces(at, lane);
      call_.step();
      if (at > 0) collect_results(at - lane, lane);
      fold_staged(at, lane);
    }
    if (scatters_) return;
    call_.step();
    collect_results(at - lane, lane);
  }

  void stage_pieces(std::int64_t at, std::int64_t lane) const {
    for (int places = 1; places < call_.size(); ++places) {
      const int rank = call_.team().after(places);
      const auto [offset, bytes] = piece(rank, at, lane);
      copy_bytes(call_.bulk() + rank * lane, source_.data + offset, bytes);
    }
  }

  void fold_staged(std::int64_t at, std::int64_t lane) {
    const int own = call_.rank();
    const auto [offset, bytes] = piece(own, at, lane);
    for (int rank = 0; rank < call_.size(); ++rank) {
      sources_[static_cast<std::size_t>(rank)] =
          rank == own ? source_.data + offset : call_.bulk_of(rank) + own * lane;
    }
    std::array<std::byte*, 2> results{};
    std::size_t count = 0;
    if (wants_result(own)) results[count++] = result_at(offset);
    if (!scatters_) results[count++] = call_.bulk() + own * lane;
    fold(std::span(results).first(count), bytes, Stores::cached);
  }

  void collect_results(std::int64_t at, std::int64_t lane) const {
    if (scatters_ || !wants_result(call_.rank())) return;
    for (int places = 1; places < call_.size(); ++places) {
      const int rank = call_.team().after(places);
      const auto [offset, bytes] = piece(rank, at, lane);
      copy_bytes(result_at(offset), call_.bulk_of(rank) + rank * lane, bytes, stores());
    }
  }

  Call& call_;
  const Buffer& source_;
  const Buffer& destination_;
  Signature signature_;
  Reducer reducer_;
  std::int64_t element_;
  int root_;
  bool scatters_;
  std::int64_t slice_ = 0;
  std::span<const std::byte*> sources_;
  std::span<std::byte*> destinations_;
};

}  // namespace

void Group::all_reduce(const Tensor& tensor, const ReduceOptions& options) const {
  run_collective(*team_, Operation::all_reduce, options.timeout, [&](Call& call) {
    const Buffer buffer = Buffer::to_write(tensor, "tensor");
    Reduction(call, buffer, buffer, options.op).run(options.stream);
  });
}

void Group::all_reduce(const Tensor& destination, const Tensor& source,
                       const ReduceOptions& options) const {
  run_collective(*team_, Operation::all_reduce, options.timeout, [&](Call& call) {
    const Buffer from = Buffer::to_read(source);
    const Buffer to = Buffer::to_write(destination);
    to.expect(from.count, from);
    to.check_apart(from, 0);
    Reduction(call, from, to, options.op).run(options.stream);
  });
}

void Group::reduce(const Tensor& tensor, int root, const ReduceOptions& options) const {
  reduce(tensor, tensor, root, options);
}

void Group::reduce(const Tensor& destination, const Tensor& source, int root,
                   const ReduceOptions& options) const {
  run_collective(*team_, Operation::reduce, options.timeout, [&](Call& call) {
    team_->check_rank(root, "root");
    const Buffer from = Buffer::to_read(source);
    const bool is_root = call.rank() == root;
    const Buffer to =
        is_root ? Buffer::to_write(destination) : Buffer::to_read(destination, "destination");
    if (is_root) {
      to.expect(from.count, from);
      to.check_apart(from, 0);
    }
    Reduction(call, from, to, options.op, root).run(options.stream);
  });
}

void Group::reduce_scatter(const Tensor& destination, const Tensor& source,
                           const ReduceOptions& options) const {
  run_collective(*team_, Operation::reduce_scatter, options.timeout, [&](Call& call) {
    const Buffer from = Buffer::to_read(source);
    const Buffer to = Buffer::to_write(destination);
    to.expect(from.block_for(call.size()), from);
    from.check_apart(to, call.rank() * to.bytes);
    Reduction(call, from, to, options.op).run(options.stream);
  });
}

}  // namespace tensorbus

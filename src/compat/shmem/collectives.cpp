#include "compat/shmem/collectives.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "compat/shmem/define.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

/// What a PE gives at a time to a reduction that every PE folds for itself.
constexpr std::size_t piece_bytes = std::size_t{32} << 10U;

Group group_of(const char* routine, const Members& members) {
  Job& job = Job::get();
  const auto* set = std::get_if<ActiveSet>(&members);
  return set != nullptr ? job.active_sets().find(routine, *set)
                        : job.teams().find(std::get<shmem_team_t>(members)).group;
}

/// Those bytes of symmetric memory. The address of an empty range may be anything.
Tensor view(const void* address, std::size_t bytes, Use use) {
  if (bytes == 0) return empty({0}, uint8);
  const Block& block =
      Job::get().blocks().find(address, bytes, use, use == Use::write ? "dest" : "source");
  const auto begin = static_cast<std::int64_t>(block.offset_of(address));
  return block.tensor.slice(0, begin, begin + static_cast<std::int64_t>(bytes));
}

Tensor view(std::vector<std::byte>& bytes) {
  return from_blob(bytes.data(), {std::ssize(bytes)}, uint8);
}

std::size_t ranks_of(const Group& group) noexcept { return static_cast<std::size_t>(group.size()); }

/// The body is given the group, and the bytes of the call's elements.
template <class Body>
void run(const Collective& call, Body body) {
  guard(call.routine, [&] {
    body(group_of(call.routine, call.members),
         span_of(call.elements.count, call.elements.bytes_each));
  });
}

void synchronize(const char* routine, const Members& members) {
  guard(routine, [&] { group_of(routine, members).barrier(); });
}

}  // namespace

// A team's root gets the data too. An active set's does not.
void broadcast(const Collective& call, int root) {
  run(call, [&](const Group& group, std::size_t bytes) {
    const bool is_root = group.rank() == root;
    if (is_root && std::holds_alternative<ActiveSet>(call.members)) {
      return group.broadcast(view(call.source, bytes, Use::read), root);
    }
    const Tensor destination = view(call.destination, bytes, Use::write);
    if (is_root && bytes > 0 && call.source != call.destination) {
      std::memmove(call.destination, view(call.source, bytes, Use::read).data<const void>(), bytes);
    }
    group.broadcast(destination, root);
  });
}

void collect(const Collective& call) {
  run(call, [&](const Group& group, std::size_t bytes) {
    const Tensor source = view(call.source, bytes, Use::read);
    const std::int64_t own = source.nbytes();
    std::vector<std::int64_t> counts(ranks_of(group));
    group.all_gather(from_blob(counts.data(), {group.size()}, int64), from_blob(&own, {1}, int64));
    const auto total = static_cast<std::size_t>(std::reduce(counts.begin(), counts.end()));
    group.all_gather(view(call.destination, total, Use::write), source, counts);
  });
}

void collect_evenly(const Collective& call) {
  run(call, [&](const Group& group, std::size_t bytes) {
    group.all_gather(view(call.destination, span_of(ranks_of(group), bytes), Use::write),
                     view(call.source, bytes, Use::read));
  });
}

void all_to_all(const Collective& call, Steps steps) {
  run(call, [&](const Group& group, std::size_t bytes) {
    const std::size_t each = call.elements.bytes_each;
    const Elements all{span_of(ranks_of(group), bytes) / each, each};
    const Tensor source = view(call.source, span_of(all.count, each, steps.source), Use::read);
    const Tensor destination =
        view(call.destination, span_of(all.count, each, steps.destination), Use::write);
    if (steps.source == 1 && steps.destination == 1) return group.all_to_all(destination, source);
    std::vector<std::byte> packed(all.count * each);
    copy_strided(packed.data(), call.source, all, {1, steps.source});
    const Tensor blocks = view(packed);
    group.all_to_all(blocks, blocks);
    copy_strided(call.destination, packed.data(), all, {steps.destination, 1});
  });
}

void reduce(const Collective& call, DType dtype, ReduceOp op) {
  run(call, [&](const Group& group, std::size_t bytes) {
    group.all_reduce(view(call.destination, bytes, Use::write).view(dtype),
                     view(call.source, bytes, Use::read).view(dtype), {.op = op});
  });
}

void reduce(const Collective& call, Fold fold, ReduceOp op) {
  run(call, [&](const Group& group, std::size_t bytes) {
    const Tensor source = view(call.source, bytes, Use::read);
    const Tensor destination = view(call.destination, bytes, Use::write);
    // The gathers would compare only the lengths of their pieces.
    std::array<std::int64_t, 4> terms{source.nbytes(), static_cast<int>(op)};
    terms = {terms[0], terms[1], -terms[0], -terms[1]};
    group.all_reduce(from_blob(terms.data(), {4}, int64), {.op = ReduceOp::max});
    if (terms[0] != -terms[2] || terms[1] != -terms[3]) {
      fail<InvalidArgument>("the PEs disagree on the length, the type or the operation");
    }
    std::vector<std::byte> pieces;
    for (std::size_t at = 0; at < bytes; at += piece_bytes) {
      const std::size_t length = std::min(piece_bytes, bytes - at);
      pieces.resize(length * ranks_of(group));
      group.all_gather(view(pieces),
                       view(static_cast<const std::byte*>(call.source) + at, length, Use::read));
      for (std::size_t pe = 1; pe < ranks_of(group); ++pe) {
        fold(pieces.data(), pieces.data() + pe * length, length / call.elements.bytes_each, op);
      }
      std::memcpy(destination.data<std::uint8_t>() + at, pieces.data(), length);
    }
  });
}

// Puts have ended when they return, so a barrier and a sync are one thing.
TB_SHMEM_DEFINE(void, shmem_barrier_all, ()) {
  guard(TB_SHMEM_THIS, [] { Job::get().world().barrier(); });
}

TB_SHMEM_DEFINE(void, shmem_sync_all, ()) {
  guard(TB_SHMEM_THIS, [] { Job::get().world().barrier(); });
}

TB_SHMEM_DEFINE(int, shmem_team_sync, (shmem_team_t team)) {
  synchronize(TB_SHMEM_THIS, team);
  return 0;
}

TB_SHMEM_DEFINE(void, shmem_barrier, (TB_SHMEM_SET_PARAMETERS, long* p_sync)) {
  synchronize(TB_SHMEM_THIS, ActiveSet{pe_start, log_pe_stride, pe_size, p_sync});
}

TB_SHMEM_DEFINE(void, shmem_sync, (TB_SHMEM_SET_PARAMETERS, long* p_sync)) {
  synchronize(TB_SHMEM_THIS, ActiveSet{pe_start, log_pe_stride, pe_size, p_sync});
}

}  // namespace tensorbus::shmem

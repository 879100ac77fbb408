// The barriers of a block's collectives.
//
// A collective is an entry barrier, writes straight into the other ranks' memory, and an exit
// barrier. Each barrier is a step, at which a rank writes an arrival to every rank: the step's
// number and a hash of the call. No rank can be two steps ahead, so two sets of arrivals are
// enough.
#pragma once

#include <tensorbus/device/detail/member.cuh>

namespace tensorbus::gpu::detail {

enum class Collective : u32 { barrier, broadcast, all_gather, all_to_all, all_reduce };

/// What the ranks must agree on. Its ranges are symmetric, or empty.
struct Call {
  Collective collective;
  u32 type = 0;
  u32 root_or_op = 0;
  Range written{};
  Range read{};
};

TB_DEVICE u64 mix(u64 hash, u64 value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
  return hash ^ hash >> 29U;
}

/// The range that a collective last used, and where each rank of the team has it.
struct KnownRange {
  Range range;
  u32 tag;
  u64 copies[most_ranks];

  TB_DEVICE u64 copy_of(u64 address, int rank) const {
    return copies[rank] + (address - range.begin);
  }

  /// Makes this the range that holds the bytes, and adds their place in it to the hash.
  TB_DEVICE bool locate(const Member& member, Range wanted, u64& hash) {
    if (wanted.bytes == 0) return true;
    if (!contains(range, wanted) && !search(member, wanted)) return member.refuse(wanted);
    hash = mix(mix(mix(hash, tag), wanted.begin - range.begin), wanted.bytes);
    return true;
  }

  TB_DEVICE bool search(const Member& member, Range wanted) {
    const Directory& directory = *member.team.directory;
    for (u32 index = 0; index < directory.count; ++index) {
      range = directory.ranges[index];
      if (!contains(range, wanted)) continue;
      tag = directory.tags[index];
      bool is_everywhere = true;
      for (int rank = 0; rank < member.team.size; ++rank) {
        copies[rank] = directory.copies[index][member.members[rank]];
        is_everywhere &= copies[rank] != 0;
      }
      if (is_everywhere) return true;
    }
    range = {};
    return false;
  }
};

/// It lives in shared memory. Only the block's first thread writes it, and between barriers.
struct Meeting : Member {
  /// Sync::step is twice the steps taken, plus this while a block is in a collective.
  static constexpr u64 busy = 1;
  static constexpr u64 step_mask = (1U << 24U) - 1;

  KnownRange written;
  KnownRange read;
  u64 step;
  u64 hash;

  /// The entry barrier, for the whole block. `is_valid()` may fail the call on this rank.
  template <class Check>
  TB_DEVICE bool enter(const Call& call, Check is_valid) {
    block_barrier();
    const bool began = thread_rank() != 0 || (is_open() && is_valid() && begin(call));
    return block_vote(began) && await_all();
  }

  /// The exit barrier, for the whole block.
  TB_DEVICE bool meet_again() {
    block_barrier();
    if (thread_rank() == 0) {
      order(one_device());  // release: the block's writes
      ++step;
      announce(arrival());
    }
    block_barrier();
    return await_all();
  }

  /// Always true.
  TB_DEVICE bool finish() const {
    if (thread_rank() == 0) store(&team.sync->step, 2 * step);
    // Whichever thread tells another block to go next does so after that store.
    block_barrier();
    return true;
  }

  /// Takes back this step's arrival, before anything that the block does next. Always false.
  TB_DEVICE bool withdraw() const {
    if (thread_rank() == 0) {
      announce(0);
      order_totally(one_device());
    }
    block_barrier();
    return false;
  }

  TB_DEVICE bool await_all() const {
    bool agreed = true;
    const auto size = static_cast<u32>(team.size);
    for (u32 rank = thread_rank(); agreed && rank < size; rank += block_threads()) {
      agreed = await_arrival(rank);
    }
    return block_vote(agreed);
  }

 private:
  TB_DEVICE u64 arrival() const { return (hash & ~step_mask) | (step & step_mask); }

  // The step and the failure are asked for first and used last, so that their trips to memory
  // overlap the rest.
  TB_DEVICE bool begin(const Call& call) {
    const u64 taken = fetch_or(&team.sync->step, busy);
    const u32 failed = load(&team.directory->failed);
    u64 sum = mix(mix(static_cast<u64>(call.collective) + 1, call.type), call.root_or_op);
    if (!written.locate(*this, call.written, sum) || !read.locate(*this, call.read, sum)) {
      return false;
    }
    order(one_device());  // release: all that the block did before
    if (failed != 0) return false;
    if ((taken & busy) != 0) return fail(Fault::concurrent_collectives, no_rank, 0, 0);
    hash = sum;
    step = taken / 2 + 1;
    announce(arrival());
    return true;
  }

  TB_DEVICE void announce(u64 value) const {
    const u64 parity = step % 2;
    const int from = team.rank;
    const int size = team.size;
    for (int rank = 0; rank < size; ++rank) store(&peers[rank]->arrivals[parity][from], value);
  }

  TB_DEVICE bool await_arrival(u32 rank) const {
    const u64* const slot = &team.sync->arrivals[step % 2][rank];
    const u64 ours = arrival();
    const bool is_near = one_device();
    u64 theirs = 0;
    const bool arrived = await(members[rank], ours & step_mask, [&](u64& seen) {
      theirs = load_acquire(slot, is_near);  // acquire: that rank's writes
      seen = theirs & step_mask;
      return seen == (ours & step_mask);
    });
    return arrived && (theirs == ours || fail(Fault::disagreed, members[rank], theirs, ours));
  }
};

}  // namespace tensorbus::gpu::detail

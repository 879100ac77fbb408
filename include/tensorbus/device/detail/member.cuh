// A block's part in a team: finding the other ranks' memory, waiting, and failing.
#pragma once

#include <tensorbus/device/detail/primitives.cuh>

namespace tensorbus::gpu::detail {

inline constexpr int no_rank = -1;

template <class T>
TB_DEVICE u64 address_of(const T* pointer) {
  return reinterpret_cast<u64>(pointer);
}

/// A count that is absurd, or was negative, gives a length that no range has.
template <class T>
TB_DEVICE u64 bytes_of(u64 count) {
  constexpr u64 absurd = 1ULL << 56U;
  return count > absurd / sizeof(T) ? absurd : count * sizeof(T);
}

TB_DEVICE bool contains(Range outer, Range inner) {
  return inner.bytes <= outer.bytes && inner.begin - outer.begin <= outer.bytes - inner.bytes;
}

TB_DEVICE bool overlap(Range one, Range other) {
  return one.begin < other.begin + other.bytes && other.begin < one.begin + one.bytes;
}

/// It lives in shared memory.
struct Member {
  Team team;
  /// Copies of Sync's, which a fence would otherwise make the block fetch again.
  Sync* peers[most_ranks];
  unsigned char members[most_ranks];

  /// Nothing is known of the memory that a handle of another format points to.
  TB_DEVICE bool is_open() const { return team.format == format_version; }
  TB_DEVICE bool is_sound() const { return is_open() && load(&team.directory->failed) == 0; }
  TB_DEVICE bool one_device() const { return team.one_device != 0; }

  /// Always false. The rank is of the whole group.
  TB_DEVICE bool fail(Fault fault, int rank, u64 seen, u64 awaited) const {
    if (swap(&team.directory->failed, 1U) != 0 || fault == Fault::none) return false;
    Control& control = *team.control;
    control.rank = rank;
    control.seen = seen;
    control.awaited = awaited;
    order(false);  // release: the report
    store(reinterpret_cast<u32*>(&control.fault), static_cast<u32>(fault));
    return false;
  }

  TB_DEVICE bool refuse(Range range) const {
    return fail(Fault::bad_address, no_rank, range.begin, range.bytes);
  }

  TB_DEVICE bool check_rank(int rank) const {
    return (rank >= 0 && rank < team.size) ||
           fail(Fault::bad_rank, rank, 0, static_cast<u64>(team.size));
  }

  /// The address of the rank's copy of some of this rank's memory, or 0 after a fault.
  TB_DEVICE u64 find(Range wanted, int rank, u64 alignment = 1) const {
    if (!is_sound() || !check_rank(rank)) return 0;
    const Directory& directory = *team.directory;
    for (u32 index = 0; index < directory.count; ++index) {
      const Range range = directory.ranges[index];
      if (!contains(range, wanted)) continue;
      const u64 copy = directory.copies[index][members[rank]];
      const u64 address = copy + (wanted.begin - range.begin);
      if (copy != 0 && address % alignment == 0) return address;
    }
    refuse(wanted);
    return 0;
  }

  /// Polls until `look(seen)` is true, and fails if it never can be. The source is a rank of the
  /// whole group, or no_rank.
  template <class Look>
  TB_DEVICE bool await(int source, u64 awaited, Look look) const {
    u64 seen = 0;
    u64 start = 0;
    Fault fault = Fault::none;
    bool is_last = false;
    // A verdict is followed by one more poll: the source may have written just before it went.
    for (u32 polls = 1; !look(seen); ++polls) {
      if (is_last) return fail(fault, source, seen, awaited);
      if (polls % polls_between_looks != 0) continue;
      rest();
      const u64 now = nanoseconds();
      if (start == 0) start = now;
      if (now > start && now - start > team.timeout_nanoseconds) fault = Fault::timed_out;
      if (is_gone(source)) fault = Fault::left;
      is_last = fault != Fault::none || load(&team.control->stop) != 0 || !is_sound();
    }
    return true;
  }

  TB_DEVICE bool is_gone(int source) const {
    return source != no_rank && (load_acquire(&team.control->gone, false) >> source & 1U) != 0;
  }
};

}  // namespace tensorbus::gpu::detail

// What a kernel is given in order to take part in a group. It needs no other header, so that NVRTC
// can read it. The calls are in group.cuh.
#pragma once

namespace tensorbus::gpu {
namespace detail {

using u32 = unsigned int;
using u64 = unsigned long long;

/// Covers this file.
inline constexpr u32 format_version = 1;
inline constexpr int most_ranks = 64;
inline constexpr int most_ranges = 3072;

/// A chunk of the heap or a registered buffer, in this rank's copy. An unused one has no bytes.
struct alignas(16) Range {
  u64 begin;
  u64 bytes;
};

/// One rank's symmetric memory, in device memory. The host writes a range after the rest of its
/// row.
struct Directory {
  /// Ranges from here on have never been used.
  u32 count;
  /// Set by the first thread to see a failure, so that later calls need not ask the host.
  u32 failed;
  Range ranges[most_ranges];
  /// The same on every rank.
  u32 tags[most_ranges];
  /// Where each range begins, by rank of the whole group. Zero outside the team that made it.
  u64 copies[most_ranges][most_ranks];
};

/// Ranks compare these numbers, so new ones go at the end.
enum class Fault : u32 {
  none,
  timed_out,
  left,
  disagreed,
  bad_address,
  bad_rank,
  concurrent_collectives,
};

/// Between one rank's host and its kernels, in the host's memory.
struct Control {
  /// Written by the host: the group has failed.
  u32 stop;
  /// Written by the host: a bit for each rank of the whole group whose work has ended for good.
  u64 gone;
  /// Written last, by the thread that set Directory::failed, and the rest by it too.
  alignas(128) Fault fault;
  /// The other rank concerned, of the whole group, or -1. For bad_rank, the rank that was asked
  /// for.
  int rank;
  u64 seen;
  u64 awaited;
};

/// One rank's state for one team's collectives, in device memory. The host fills in the last two,
/// and the rest starts as zeros.
struct Sync {
  /// Written by this rank.
  u64 step;
  /// By the step's parity, and by the rank that writes it.
  alignas(128) u64 arrivals[2][most_ranks];
  /// Each rank's Sync.
  Sync* peers[most_ranks];
  /// Each rank's number in the whole group.
  unsigned char members[most_ranks];
};

}  // namespace detail

/// One rank's handle on a group or a team, from Group::kernel_handle. Pass it to a kernel by value.
struct Team {
  detail::u32 format;
  int rank;
  int size;
  /// Not zero if the whole team is on one device, which makes its fences cheaper.
  detail::u32 one_device;
  detail::u64 timeout_nanoseconds;
  detail::Directory* directory;
  detail::Control* control;
  detail::Sync* sync;
};

}  // namespace tensorbus::gpu

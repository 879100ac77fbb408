// A block's context on a team, and the sets of threads that can make a call together.
#pragma once

#include <tensorbus/device/detail/copy.cuh>
#include <tensorbus/device/detail/meeting.cuh>

namespace tensorbus::gpu {

/// A number of elements.
using Count = detail::u64;

// Every thread of a scope makes the call, with the same arguments, and gets the same result. The
// call begins and ends with a barrier among them.

struct Thread {
  static TB_DEVICE detail::Share share() { return {0, 1}; }
  static TB_DEVICE bool vote(bool yes) { return yes; }
};

struct Warp {
  /// A block's last warp may be short.
  static TB_DEVICE detail::Share share() {
    const detail::u32 width = detail::warp_width();
    const detail::u32 lane = detail::thread_rank() % width;
    const detail::u32 rest = detail::block_threads() - (detail::thread_rank() - lane);
    return {lane, rest < width ? rest : width};
  }
  static TB_DEVICE bool vote(bool yes) { return detail::warp_vote(yes); }
};

struct Block {
  static TB_DEVICE detail::Share share() {
    return {detail::thread_rank(), detail::block_threads()};
  }
  static TB_DEVICE bool vote(bool yes) { return detail::block_vote(yes); }
};

/// Declare it in shared memory. A block may have several, on one team or on many.
class Context {
 public:
  /// By the whole block. False if this rank has failed, or the handle is of another version of
  /// tensorbus; every call on the context then returns false.
  TB_DEVICE bool create(const Team& team) {
    const bool is_known = team.format == detail::format_version;
    const detail::Share share = Block::share();
    detail::block_barrier();
    if (share.index == 0) {
      meeting.team = is_known ? team : Team{};
      meeting.written.range = meeting.read.range = {};
    }
    const auto size = static_cast<detail::u32>(is_known ? team.size : 0);
    for (detail::u32 rank = share.index; rank < size; rank += share.count) {
      meeting.peers[rank] = team.sync->peers[rank];
      meeting.members[rank] = team.sync->members[rank];
    }
    return detail::block_vote(share.index != 0 || meeting.is_sound());
  }

  /// By the whole block. It completes the block's writes, and returns ok().
  TB_DEVICE bool destroy() {
    bool is_sound = true;
    detail::block_barrier();
    if (detail::thread_rank() == 0) {
      detail::order_totally(meeting.one_device());
      is_sound = meeting.is_sound();
      meeting.team = {};
    }
    return detail::block_vote(is_sound);
  }

  TB_DEVICE int rank() const { return meeting.team.rank; }
  TB_DEVICE int size() const { return meeting.team.size; }
  /// Whether no kernel of this rank has met a fault. Threads may get different answers.
  TB_DEVICE bool ok() const { return meeting.is_sound(); }

  /// For this folder's headers only.
  detail::Meeting meeting;
};

/// What another team of the same group calls one of this team's ranks, or -1.
TB_DEVICE int translate(const Team& team, int rank, const Team& other) {
  if (team.format != detail::format_version || other.format != team.format) return -1;
  if (team.directory != other.directory || rank < 0 || rank >= team.size) return -1;
  for (int candidate = 0; candidate < other.size; ++candidate) {
    if (other.sync->members[candidate] == team.sync->members[rank]) return candidate;
  }
  return -1;
}

/// The rank's copy of symmetric elements, for ordinary loads and stores. Null after a fault.
template <class T>
TB_DEVICE T* peer(const Context& context, T* elements, int rank, Count count = 1) {
  const detail::Range range{detail::address_of(elements), detail::bytes_of<T>(count)};
  return reinterpret_cast<T*>(context.meeting.find(range, rank, alignof(T)));
}

/// Every rank sees the scope's earlier reads and writes before its later ones.
template <class Scope = Thread>
TB_DEVICE void fence(const Context& context) {
  Scope::vote(true);
  if (Scope::share().index == 0) detail::order(context.meeting.one_device());
  Scope::vote(true);
}

/// Returns once every rank can see the scope's earlier writes.
template <class Scope = Thread>
TB_DEVICE void quiet(const Context& context) {
  Scope::vote(true);
  if (Scope::share().index == 0) detail::order_totally(context.meeting.one_device());
  Scope::vote(true);
}

}  // namespace tensorbus::gpu

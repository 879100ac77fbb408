// Puts and gets. Remote memory is named by this rank's own copy of it. The local side may be any
// memory that the threads can reach, and is free for reuse when the call returns.
#pragma once

#include <tensorbus/device/context.cuh>

namespace tensorbus::gpu {
namespace detail {

enum class Direction { put, get };

/// A thread that is not `ready` stops the whole scope.
template <class Scope, Direction direction>
TB_DEVICE bool transfer(const Member& member, Range symmetric, u64 local, int rank,
                        bool ready = true) {
  if (symmetric.bytes == 0) {
    return Scope::vote(ready && member.is_sound() && member.check_rank(rank));
  }
  const u64 remote = member.find(symmetric, rank);
  ready = ready && remote != 0 && (local != 0 || member.refuse({local, symmetric.bytes}));
  if (!Scope::vote(ready)) return false;
  const bool puts = direction == Direction::put;
  copy(puts ? remote : local, puts ? local : remote, symmetric.bytes, Scope::share());
  return Scope::vote(true);
}

template <class T>
TB_DEVICE Range range_of(const T* elements, Count count) {
  return {address_of(elements), bytes_of<T>(count)};
}

}  // namespace detail

/// Copies into the rank's copy of the destination.
template <class Scope = Thread, class T>
TB_DEVICE bool put(const Context& context, T* destination, const T* source, Count count, int rank) {
  return detail::transfer<Scope, detail::Direction::put>(
      context.meeting, detail::range_of(destination, count), detail::address_of(source), rank);
}

/// Copies out of the rank's copy of the source.
template <class Scope = Thread, class T>
TB_DEVICE bool get(const Context& context, T* destination, const T* source, Count count, int rank) {
  return detail::transfer<Scope, detail::Direction::get>(
      context.meeting, detail::range_of(source, count), detail::address_of(destination), rank);
}

}  // namespace tensorbus::gpu

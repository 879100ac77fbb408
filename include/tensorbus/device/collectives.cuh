// Collectives that move elements. One whole block of each rank makes them, in one order, and one at
// a time on a team. A destination is symmetric, and a source may be any memory. Blocks of elements
// lie in order of rank. If the ranks disagree, all fail and nothing is written.
#pragma once

#include <tensorbus/device/detail/numbers.cuh>
#include <tensorbus/device/transfers.cuh>

namespace tensorbus::gpu {
namespace detail {

/// Sends each rank a piece, from `stride` bytes after the last rank's. The block's threads are
/// split among the ranks, so that short pieces are all in flight together.
TB_DEVICE void push(const Meeting& meeting, Range piece, u64 from, u64 stride) {
  const u32 threads = block_threads();
  const auto size = static_cast<u32>(meeting.team.size);
  const u32 crew = threads > size ? threads / size : 1;
  for (u32 rank = thread_rank() / crew; rank < size && piece.bytes != 0; rank += threads) {
    const u64 to = meeting.written.copy_of(piece.begin, static_cast<int>(rank));
    copy(to, from + rank * stride, piece.bytes, {thread_rank() % crew, crew});
  }
}

/// Every rank writes its own piece of every destination.
template <Collective collective, class T>
TB_DEVICE bool exchange(Meeting& meeting, T* destination, const T* source, Count count) {
  constexpr bool gathers = collective == Collective::all_gather;
  const u64 bytes = bytes_of<T>(count);
  const Range written{address_of(destination), bytes * static_cast<u64>(meeting.team.size)};
  const Range piece{written.begin + bytes * static_cast<u64>(meeting.team.rank), bytes};
  const Range read{address_of(source), gathers ? bytes : written.bytes};
  const auto is_valid = [&] {
    if (bytes == 0 || (gathers && read.begin == piece.begin)) return true;
    return (source != nullptr && !overlap(read, written)) || meeting.refuse(read);
  };
  if (!meeting.enter({collective, type_code<T>, 0, written}, is_valid)) return false;
  push(meeting, piece, read.begin, gathers ? 0 : bytes);
  return meeting.meet_again() && meeting.finish();
}

}  // namespace detail

/// Afterwards the block sees all that the other ranks' blocks wrote before it.
TB_DEVICE bool barrier(Context& context) {
  detail::Meeting& meeting = context.meeting;
  return meeting.enter({detail::Collective::barrier}, [] { return true; }) && meeting.finish();
}

template <class T>
TB_DEVICE bool broadcast(Context& context, T* elements, Count count, int root) {
  detail::Meeting& meeting = context.meeting;
  const detail::Call call{detail::Collective::broadcast, detail::type_code<T>,
                          static_cast<detail::u32>(root), detail::range_of(elements, count)};
  if (!meeting.enter(call, [&] { return meeting.check_rank(root); })) return false;
  if (context.rank() == root) detail::push(meeting, call.written, call.written.begin, 0);
  return meeting.meet_again() && meeting.finish();
}

/// The count is of one block. The source may be this rank's block of the destination.
template <class T>
TB_DEVICE bool all_gather(Context& context, T* destination, const T* source, Count count) {
  return detail::exchange<detail::Collective::all_gather>(context.meeting, destination, source,
                                                          count);
}

/// Block r of the source goes to rank r. The count is of one block, and the two do not overlap.
template <class T>
TB_DEVICE bool all_to_all(Context& context, T* destination, const T* source, Count count) {
  return detail::exchange<detail::Collective::all_to_all>(context.meeting, destination, source,
                                                          count);
}

}  // namespace tensorbus::gpu

// An all-reduce by a block. Each rank folds its share of every source, in order of rank, and writes
// the results to every destination.
#pragma once

#include <tensorbus/device/detail/numbers.cuh>
#include <tensorbus/device/transfers.cuh>

namespace tensorbus::gpu {
namespace detail {

template <class T>
struct Reduction {
  using Stored = typename Number<T>::Stored;
  using Value = typename Number<T>::Value;

  template <int width>
  struct alignas(width * sizeof(T)) Pack {
    Stored elements[width];
  };

  Meeting& meeting;
  u64 destination;
  u64 source;
  ReduceOp op;

  TB_DEVICE bool run(Count count) const {
    const Range written{destination, bytes_of<T>(count)};
    const Range read{source, written.bytes};
    const auto is_valid = [&] {
      return source == destination || !overlap(read, written) || meeting.refuse(read);
    };
    const Call call{Collective::all_reduce, type_code<T>, static_cast<u32>(op), written, read};
    if (!meeting.enter(call, is_valid) || (count != 0 && !fold(count))) return false;
    // A rank that gives up here may go on to overwrite a source that another is still reading. So
    // it withdraws first, and the others look again once they know that all reading has ended.
    if (!meeting.meet_again()) return meeting.withdraw();
    return meeting.await_all() && meeting.finish();
  }

  TB_DEVICE bool fold(Count count) const {
    // Each rank may have registered its buffer at another alignment.
    u64 skew = 0;
    for (int rank = 0; rank < meeting.team.size; ++rank) {
      skew |= meeting.written.copy_of(destination, rank) | meeting.read.copy_of(source, rank);
    }
    if (skew % sizeof(T) != 0) return meeting.refuse({destination, count * sizeof(T)});
    constexpr int width = sizeof(Vector) / sizeof(T);
    const u64 packs = skew % sizeof(Vector) == 0 ? count / width : 0;
    fold_share<width>(0, packs);
    fold_share<1>(packs * sizeof(Vector), count - packs * width);
    return true;
  }

  template <int width>
  TB_DEVICE void fold_share(u64 offset, u64 packs) const {
    const auto threads = static_cast<u64>(block_threads());
    const u64 first = threads * static_cast<u64>(meeting.team.rank) + thread_rank();
    const u64 stride = threads * static_cast<u64>(meeting.team.size);
    for (u64 index = first; index < packs; index += stride) {
      const u64 at = offset + index * sizeof(Pack<width>);
      const Pack<width> result = fold_pack<width>(source + at);
      for (int rank = 0; rank < meeting.team.size; ++rank) {
        *reinterpret_cast<Pack<width>*>(meeting.written.copy_of(destination + at, rank)) = result;
      }
    }
  }

  template <int width>
  TB_DEVICE Pack<width> fold_pack(u64 address) const {
    constexpr int batch = in_flight;
    const int size = meeting.team.size;
    Value values[width] = {};
    for (int first = 0; first < size; first += batch) {
      Pack<width> packs[batch] = {};
      TB_UNROLL
      for (int turn = 0; turn < batch; ++turn) {
        if (first + turn >= size) continue;
        packs[turn] = *reinterpret_cast<Pack<width>*>(meeting.read.copy_of(address, first + turn));
      }
      TB_UNROLL
      for (int turn = 0; turn < batch; ++turn) {
        if (first + turn < size) take(values, packs[turn], first + turn == 0);
      }
    }
    Pack<width> result;
    TB_UNROLL
    for (int index = 0; index < width; ++index) {
      result.elements[index] = Number<T>::narrow(conclude(op, values[index], size));
    }
    return result;
  }

  template <int width>
  TB_DEVICE void take(Value (&values)[width], const Pack<width>& pack, bool is_first) const {
    TB_UNROLL
    for (int index = 0; index < width; ++index) {
      const Value value = Number<T>::widen(pack.elements[index]);
      values[index] = is_first ? value : combine(op, values[index], value);
    }
  }
};

}  // namespace detail

/// Both are symmetric, and may be the same. The 16-bit floats accumulate in float32.
template <ReduceOp op = ReduceOp::sum, class T>
TB_DEVICE bool all_reduce(Context& context, T* destination, const T* source, Count count) {
  using detail::address_of;
  static_assert(detail::is_integer<T> || detail::is_float<T>, "all_reduce takes numbers");
  static_assert(detail::is_integer<T> || op < ReduceOp::bitwise_and, "bitwise ops take integers");
  static_assert(detail::is_float<T> || op != ReduceOp::avg, "in a kernel, avg takes floats");
  return detail::Reduction<T>{context.meeting, address_of(destination), address_of(source), op}.run(
      count);
}

}  // namespace tensorbus::gpu

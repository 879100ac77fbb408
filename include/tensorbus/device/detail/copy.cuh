// Copies by any number of threads, at any alignment.
#pragma once

#include <tensorbus/device/detail/primitives.cuh>

namespace tensorbus::gpu::detail {

/// One thread's place among those that share some work.
struct Share {
  u32 index;
  u32 count;
};

struct alignas(16) Vector {
  u64 low, high;
};

/// A thread issues this many loads before it needs the first.
inline constexpr u32 in_flight = 4;

template <class Unit>
TB_DEVICE void copy_units(u64 to, u64 from, u64 count, Share share) {
  for (u64 first = share.index; first < count; first += in_flight * share.count) {
    Unit units[in_flight] = {};
    TB_UNROLL
    for (u32 turn = 0; turn < in_flight; ++turn) {
      const u64 index = first + turn * share.count;
      if (index < count) units[turn] = reinterpret_cast<const Unit*>(from)[index];
    }
    TB_UNROLL
    for (u32 turn = 0; turn < in_flight; ++turn) {
      const u64 index = first + turn * share.count;
      if (index < count) reinterpret_cast<Unit*>(to)[index] = units[turn];
    }
  }
}

/// The addresses are equally far from a multiple of the unit.
template <class Unit>
TB_DEVICE void copy_with_edges(u64 to, u64 from, u64 bytes, Share share) {
  const u64 gap = (0 - to) % sizeof(Unit);
  const u64 head = gap < bytes ? gap : bytes;
  const u64 units = (bytes - head) / sizeof(Unit);
  const u64 body = units * sizeof(Unit);
  copy_units<Unit>(to + head, from + head, units, share);
  for (u64 index = share.index; index < bytes - body; index += share.count) {
    const u64 at = index < head ? index : index + body;
    *reinterpret_cast<char*>(to + at) = *reinterpret_cast<const char*>(from + at);
  }
}

/// It is not inlined, to keep its callers small.
__attribute__((noinline)) TB_DEVICE void copy_unaligned(u64 to, u64 from, u64 bytes, Share share) {
  const u64 skew = to ^ from;
  if (skew % 16 == 0) return copy_with_edges<Vector>(to, from, bytes, share);
  if (skew % 8 == 0) return copy_with_edges<u64>(to, from, bytes, share);
  if (skew % 4 == 0) return copy_with_edges<u32>(to, from, bytes, share);
  if (skew % 2 == 0) return copy_with_edges<u16>(to, from, bytes, share);
  copy_units<char>(to, from, bytes, share);
}

TB_DEVICE void copy(u64 to, u64 from, u64 bytes, Share share) {
  if (to == from) return;
  forget_types();
  if ((to | from | bytes) % sizeof(Vector) == 0) {
    copy_units<Vector>(to, from, bytes / sizeof(Vector), share);
  } else {
    copy_unaligned(to, from, bytes, share);
  }
  forget_types();
}

}  // namespace tensorbus::gpu::detail

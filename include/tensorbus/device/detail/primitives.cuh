// All that differs among CUDA, HIP and the kernel dialect on a host.
//
// Words are u32 or u64. Loads, stores and atomics are relaxed, at the scope of the whole system.
// Ordering costs far less within one device, so what orders takes `one_device`. A vote among the
// threads of a warp or a block is also their barrier.
#pragma once

#include <tensorbus/device/team.hpp>

#if defined(__HIP__) || defined(__CUDACC__)
#define TB_DEVICE __device__ inline
#define TB_UNROLL _Pragma("unroll")
#elif defined(TB_KERNEL)
#define TB_DEVICE inline
#define TB_UNROLL
#else
#error "tensorbus/device/group.cuh is for kernels: compile it with nvcc, hipcc or Device::compile"
#endif

namespace tensorbus::gpu::detail {

using u16 = unsigned short;

#if defined(__HIP__) || defined(__CUDACC__)

/// A look at the clock and at the host takes as long as many polls.
inline constexpr int polls_between_looks = 256;

TB_DEVICE u32 thread_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
TB_DEVICE u32 block_threads() { return blockDim.x * blockDim.y * blockDim.z; }
TB_DEVICE void block_barrier() { __syncthreads(); }
TB_DEVICE bool block_vote(bool yes) { return __syncthreads_and(yes) != 0; }
TB_DEVICE void rest() {}

#endif

// clang-format off
#if defined(__CUDACC__) && !defined(__HIP__)

TB_DEVICE u32 warp_width() { return 32; }
TB_DEVICE bool warp_vote(bool yes) {
  __syncwarp();
  return __all_sync(~0U, yes) != 0;
}

TB_DEVICE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

TB_DEVICE void order(bool one_device) {
  if (one_device) asm volatile("fence.acq_rel.gpu;" ::: "memory");
  else asm volatile("fence.acq_rel.sys;" ::: "memory");
}
TB_DEVICE void order_totally(bool one_device) {
  if (one_device) asm volatile("fence.sc.gpu;" ::: "memory");
  else asm volatile("fence.sc.sys;" ::: "memory");
}

#define TB_LOAD(how, bits, letter) \
  asm volatile("ld." how ".u" #bits " %0, [%1];" : "=" letter(value) : "l"(word) : "memory")
#define TB_ACCESSES(bits, letter)                                                             \
  TB_DEVICE u##bits load(const u##bits* word) {                                               \
    u##bits value;                                                                            \
    TB_LOAD("relaxed.sys", bits, letter);                                                     \
    return value;                                                                             \
  }                                                                                           \
  TB_DEVICE u##bits load_acquire(const u##bits* word, bool one_device) {                      \
    u##bits value;                                                                            \
    if (one_device) TB_LOAD("acquire.gpu", bits, letter);                                     \
    else TB_LOAD("acquire.sys", bits, letter);                                                \
    return value;                                                                             \
  }                                                                                           \
  TB_DEVICE void store(u##bits* word, u##bits value) {                                        \
    asm volatile("st.relaxed.sys.u" #bits " [%0], %1;" :: "l"(word), letter(value) : "memory"); \
  }
TB_ACCESSES(32, "r")
TB_ACCESSES(64, "l")
#undef TB_ACCESSES
#undef TB_LOAD

/// An atomic that might be on shared memory stalls its thread, even if the result is not yet needed.
template <class W> TB_DEVICE W* global(W* word) {
  __builtin_assume(__isGlobal(word));
  return word;
}
template <class W> TB_DEVICE W fetch_add(W* word, W value) { return atomicAdd_system(global(word), value); }
template <class W> TB_DEVICE W fetch_and(W* word, W value) { return atomicAnd_system(global(word), value); }
template <class W> TB_DEVICE W fetch_or(W* word, W value) { return atomicOr_system(global(word), value); }
template <class W> TB_DEVICE W fetch_xor(W* word, W value) { return atomicXor_system(global(word), value); }
template <class W> TB_DEVICE W swap(W* word, W value) { return atomicExch_system(global(word), value); }
template <class W> TB_DEVICE W swap_if(W* word, W expected, W desired) {
  return atomicCAS_system(global(word), expected, desired);
}

TB_DEVICE float widen_half(u16 bits) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
  return wide;
}
TB_DEVICE u16 narrow_half(float wide) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(wide));
  return bits;
}

template <class To, class From> TB_DEVICE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

#else  // GCC's and Clang's built-ins, whose scope on HIP is the system.

template <class W> TB_DEVICE W load(const W* word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
template <class W> TB_DEVICE W load_acquire(const W* word, bool) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
template <class W> TB_DEVICE void store(W* word, W value) { __atomic_store_n(word, value, __ATOMIC_RELAXED); }
template <class W> TB_DEVICE W fetch_add(W* word, W value) { return __atomic_fetch_add(word, value, __ATOMIC_RELAXED); }
template <class W> TB_DEVICE W fetch_and(W* word, W value) { return __atomic_fetch_and(word, value, __ATOMIC_RELAXED); }
template <class W> TB_DEVICE W fetch_or(W* word, W value) { return __atomic_fetch_or(word, value, __ATOMIC_RELAXED); }
template <class W> TB_DEVICE W fetch_xor(W* word, W value) { return __atomic_fetch_xor(word, value, __ATOMIC_RELAXED); }
template <class W> TB_DEVICE W swap(W* word, W value) { return __atomic_exchange_n(word, value, __ATOMIC_RELAXED); }
template <class W> TB_DEVICE W swap_if(W* word, W expected, W desired) {
  __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

TB_DEVICE void order(bool) { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
TB_DEVICE void order_totally(bool) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

template <class To, class From> TB_DEVICE To same_bits(From from) { return __builtin_bit_cast(To, from); }

#endif
// clang-format on

#if defined(__HIP__)

TB_DEVICE u32 warp_width() { return warpSize; }
TB_DEVICE bool warp_vote(bool yes) {
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  __builtin_amdgcn_wave_barrier();
  return __all(yes) != 0;
}

/// The constant clock runs at 100 MHz, or on some devices at 25, where a limit lasts longer.
TB_DEVICE u64 nanoseconds() {
#if defined(__GFX11__) || defined(__GFX12__)
  return 10 * static_cast<u64>(wall_clock64());
#else
  return 10 * __builtin_amdgcn_s_memrealtime();
#endif
}

TB_DEVICE float widen_half(u16 bits) { return same_bits<_Float16>(bits); }
TB_DEVICE u16 narrow_half(float wide) { return same_bits<u16>(static_cast<_Float16>(wide)); }

#elif !defined(__CUDACC__)

inline constexpr int polls_between_looks = 1;

TB_DEVICE u32 thread_rank() { return tb_thread_rank(); }
TB_DEVICE u32 block_threads() { return tb_block_threads(); }
TB_DEVICE u32 warp_width() { return TB_WARP_WIDTH; }
TB_DEVICE bool warp_vote(bool yes) { return tb_warp_all(yes) != 0; }
TB_DEVICE void block_barrier() { tb_barrier(); }
TB_DEVICE bool block_vote(bool yes) {
  TB_SHARED bool all;
  tb_barrier();
  all = true;
  tb_barrier();
  if (!yes) all = false;
  tb_barrier();
  return all;
}

extern "C" int sleep_microseconds(u32) asm("usleep");
/// The awaited rank may need this processor.
TB_DEVICE void rest() { sleep_microseconds(1); }
TB_DEVICE u64 nanoseconds() { return tb_nanoseconds(); }

TB_DEVICE float widen_half(u16 bits) { return tb_f32_from_f16({bits}); }
TB_DEVICE u16 narrow_half(float wide) { return tb_f16_from_f32(wide).bits; }

#endif

/// Keeps the compiler from moving accesses of one type across those of another.
TB_DEVICE void forget_types() { asm volatile("" ::: "memory"); }

}  // namespace tensorbus::gpu::detail

// The rest of the dialect's primitives on CUDA. It follows gpu/runtime.h.

// Lanes that a short warp lacks count as having exited, so the full mask serves it too.
TB_FUNCTION tb_u32 tb_warp_shuffle(tb_u32 value, tb_u32 lane) {
  return __shfl_sync(~0U, value, lane);
}

TB_FUNCTION void tb_fence_system() {
#if __CUDA_ARCH__ >= 700
  asm volatile("fence.acq_rel.sys;" ::: "memory");
#else
  __threadfence_system();
#endif
}

TB_FUNCTION tb_u64 tb_nanoseconds() {
  tb_u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

#define TB_ATOMIC(name, function, as)                                         \
  template <class T>                                                          \
  TB_FUNCTION T name(volatile T* address, typename tb_word<T>::value value) { \
    typedef typename tb_word<T>::as Word;                                     \
    return (T)function((Word*)address, (Word)value);                          \
  }
TB_ATOMIC(tb_atomic_add, atomicAdd, bits)
TB_ATOMIC(tb_atomic_and, atomicAnd, bits)
TB_ATOMIC(tb_atomic_or, atomicOr, bits)
TB_ATOMIC(tb_atomic_xor, atomicXor, bits)
TB_ATOMIC(tb_atomic_exchange, atomicExch, bits)
TB_ATOMIC(tb_atomic_min, atomicMin, ordered)
TB_ATOMIC(tb_atomic_max, atomicMax, ordered)

#define TB_SWAP_IF(name, function)                                             \
  template <class T>                                                           \
  TB_FUNCTION T name(volatile T* address, typename tb_word<T>::value expected, \
                     typename tb_word<T>::value desired) {                     \
    typedef typename tb_word<T>::bits Word;                                    \
    return (T)function((Word*)address, (Word)expected, (Word)desired);         \
  }
TB_SWAP_IF(tb_atomic_compare_exchange, atomicCAS)

#if __CUDA_ARCH__ >= 600
#define TB_SYSTEM_ATOMICS
TB_ATOMIC(tb_system_atomic_add, atomicAdd_system, bits)
TB_ATOMIC(tb_system_atomic_exchange, atomicExch_system, bits)
TB_SWAP_IF(tb_system_atomic_compare_exchange, atomicCAS_system)

#define TB_NATIVE_FLOAT_ATOMICS
TB_FUNCTION tb_f32 tb_atomic_add_f32(tb_f32* address, tb_f32 x) { return atomicAdd(address, x); }
TB_FUNCTION tb_f64 tb_atomic_add_f64(tb_f64* address, tb_f64 x) { return atomicAdd(address, x); }
#define tb_shared_atomic_add_f32 tb_atomic_add_f32
#define tb_shared_atomic_add_f64 tb_atomic_add_f64
#endif

// These are written in PTX because NVRTC comes without cuda_fp16.h.
#define TB_NATIVE_F16
TB_FUNCTION tb_f32 tb_f32_from_f16(tb_f16 x) {
  tb_f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

TB_FUNCTION tb_f16 tb_f16_from_f32(tb_f32 x) {
  tb_f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

#if __CUDA_ARCH__ >= 800
#define TB_NATIVE_BF16
TB_FUNCTION tb_bf16 tb_bf16_from_f32(tb_f32 x) {
  tb_bf16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

// For float32, one instruction gives the bound and passes a NaN on.
#define TB_BOUND(name, better, instruction)             \
  template <class T>                                    \
  TB_FUNCTION T name(T a, T b) {                        \
    return a better b || a != a ? a : b;                \
  }                                                     \
  TB_FUNCTION tb_f32 name(tb_f32 a, tb_f32 b) {         \
    asm(instruction " %0, %0, %1;" : "+f"(a) : "f"(b)); \
    return a;                                           \
  }
TB_BOUND(tb_lesser, <, "min.NaN.f32")
TB_BOUND(tb_greater, >, "max.NaN.f32")
#define TB_LESSER tb_lesser
#define TB_GREATER tb_greater
#endif

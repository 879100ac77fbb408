// The rest of the dialect's primitives on HIP. It follows gpu/runtime.h.

TB_FUNCTION tb_u32 tb_warp_shuffle(tb_u32 value, tb_u32 lane) {
  return __shfl(value, lane % TB_WARP_WIDTH);
}

// Clang's built-ins, because the overloads of atomicMin and the rest vary with HIP's version.
#define TB_ATOMIC(name, builtin)                                                    \
  template <class T>                                                                \
  TB_FUNCTION T name(volatile T* address, typename tb_word<T>::value value) {       \
    return builtin((T*)address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); \
  }
TB_ATOMIC(tb_atomic_add, __hip_atomic_fetch_add)
TB_ATOMIC(tb_atomic_and, __hip_atomic_fetch_and)
TB_ATOMIC(tb_atomic_or, __hip_atomic_fetch_or)
TB_ATOMIC(tb_atomic_xor, __hip_atomic_fetch_xor)
TB_ATOMIC(tb_atomic_exchange, __hip_atomic_exchange)
TB_ATOMIC(tb_atomic_min, __hip_atomic_fetch_min)
TB_ATOMIC(tb_atomic_max, __hip_atomic_fetch_max)

template <class T>
TB_FUNCTION T tb_atomic_compare_exchange(volatile T* address, typename tb_word<T>::value expected,
                                         typename tb_word<T>::value desired) {
  __hip_atomic_compare_exchange_strong((T*)address, &expected, desired, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}

#define TB_NATIVE_FLOAT_ATOMICS
TB_FUNCTION tb_f32 tb_atomic_add_f32(tb_f32* address, tb_f32 x) { return atomicAdd(address, x); }
TB_FUNCTION tb_f64 tb_atomic_add_f64(tb_f64* address, tb_f64 x) { return atomicAdd(address, x); }
#define tb_shared_atomic_add_f32 tb_atomic_add_f32
#define tb_shared_atomic_add_f64 tb_atomic_add_f64

#define TB_NATIVE_F16
TB_FUNCTION tb_f32 tb_f32_from_f16(tb_f16 x) { return __builtin_bit_cast(_Float16, x.bits); }
TB_FUNCTION tb_f16 tb_f16_from_f32(tb_f32 x) { return {__builtin_bit_cast(tb_u16, (_Float16)x)}; }

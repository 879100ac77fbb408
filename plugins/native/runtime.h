// The dialect's primitives for kernels that run as host code. It follows block.h.

#define TB_FUNCTION static inline

// A block never leaves the thread that started it.
#define TB_SHARED static thread_local
#define TB_DYNAMIC_SHARED(type, name) type* const name = static_cast<type*>(tb_now.job.shared)

template <auto Kernel>
struct tb_caller;

template <class... Parameters, void (*Kernel)(Parameters...)>
struct tb_caller<Kernel> {
  template <class... Taken>
  [[gnu::always_inline]] static void call(Taken... taken) {
    if constexpr (sizeof...(Taken) == sizeof...(Parameters)) {
      Kernel(*static_cast<Parameters*>(taken)...);
    } else {
      call(taken..., tb_now.job.arguments[sizeof...(Taken)]);
    }
  }
};

// Begins as native::KernelRecord does.
template <class Function>
struct tb_kernel_record {
  bool (*run_block)(const tb_job*);
  tb_signature<Function> signature;
};

#define TB_KERNEL(name, ...)                                               \
  static void tb_body_##name(__VA_ARGS__);                                 \
  static void tb_thread_of_##name() { tb_caller<tb_body_##name>::call(); } \
  extern "C" [[gnu::visibility("default")]]                                \
  const tb_kernel_record<void(__VA_ARGS__)>                                \
      tb_kernel_##name = {tb_run_block<tb_thread_of_##name>, {}};          \
  static void tb_body_##name(__VA_ARGS__)

TB_FUNCTION tb_u32 tb_thread_index(int axis) { return tb_now.thread.index[axis]; }
TB_FUNCTION tb_u32 tb_block_size(int axis) { return tb_now.job.block_size[axis]; }
TB_FUNCTION tb_u32 tb_block_index(int axis) { return tb_now.job.block_index[axis]; }
TB_FUNCTION tb_u32 tb_block_count(int axis) { return tb_now.job.block_count[axis]; }

TB_FUNCTION void tb_barrier(int line = __builtin_LINE()) { tb_pass_barrier(line); }
TB_FUNCTION void tb_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
#define tb_fence_system tb_fence

TB_FUNCTION tb_u64 tb_nanoseconds() {
  struct {
    tb_i64 seconds, nanoseconds;
  } now;
  extern int tb_clock_gettime(int, void*) asm("clock_gettime");
  tb_clock_gettime(1, &now);  // CLOCK_MONOTONIC
  return now.seconds * 1000000000 + now.nanoseconds;
}

#if TB_WARP_WIDTH > 1
// Rounds alternate between two sets of slots, so a lane that runs ahead overwrites nothing unread.
static tb_u32 tb_warp_shuffle(tb_u32 value, tb_u32 lane) {
  const tb_u32 rank = tb_now.thread.rank;
  tb_gate& gate = tb_now.warp_gates[rank / TB_WARP_WIDTH];
  tb_u32* offered = tb_now.offered[gate.round % 2];
  offered[rank] = value;
  tb_pass(gate);
  return offered[rank - rank % TB_WARP_WIDTH + lane % TB_WARP_WIDTH];
}
#endif

template <class T, class Value>
TB_FUNCTION T tb_atomic_compare_exchange(T* address, Value expected, decltype(+T()) desired) {
  T seen = expected;
  __atomic_compare_exchange_n(address, &seen, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return seen;
}

template <bool Least, class T>
TB_FUNCTION T tb_atomic_bound(T* address, decltype(+T()) value) {
  T seen = __atomic_load_n(address, __ATOMIC_RELAXED);
  while ((Least ? value < seen : value > seen) &&
         !__atomic_compare_exchange_n(address, &seen, value, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED)) {
  }
  return seen;
}

#define tb_atomic_min tb_atomic_bound<true>
#define tb_atomic_max tb_atomic_bound<false>
#define tb_atomic_add(address, value) __atomic_fetch_add(address, value, __ATOMIC_RELAXED)
#define tb_atomic_and(address, value) __atomic_fetch_and(address, value, __ATOMIC_RELAXED)
#define tb_atomic_or(address, value) __atomic_fetch_or(address, value, __ATOMIC_RELAXED)
#define tb_atomic_xor(address, value) __atomic_fetch_xor(address, value, __ATOMIC_RELAXED)
#define tb_atomic_exchange(address, value) __atomic_exchange_n(address, value, __ATOMIC_RELAXED)

TB_FUNCTION tb_u32 tb_bits_from_f32(tb_f32 x) { return __builtin_bit_cast(tb_u32, x); }
TB_FUNCTION tb_u64 tb_bits_from_f64(tb_f64 x) { return __builtin_bit_cast(tb_u64, x); }
TB_FUNCTION tb_f32 tb_f32_from_bits(tb_u32 x) { return __builtin_bit_cast(tb_f32, x); }
TB_FUNCTION tb_f64 tb_f64_from_bits(tb_u64 x) { return __builtin_bit_cast(tb_f64, x); }

#define TB_MATH_F32(name) __builtin_##name##f
#define TB_MATH_F64(name) __builtin_##name

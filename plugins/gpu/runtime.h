// The dialect's primitives that CUDA and HIP spell alike. It follows cxx_runtime.h.

// Not static, or NVRTC would warn of each one that goes unused.
#define TB_FUNCTION __device__ inline
#define TB_SHARED __shared__

extern __shared__ tb_u128 tb_dynamic_shared[];
#define TB_DYNAMIC_SHARED(type, name) type* const name = reinterpret_cast<type*>(tb_dynamic_shared)

// The plugin finds this among the image's bytes, by its label: see signature.cpp.
template <int Letters, class Function>
struct tb_kernel_record {
  char label[Letters];
  tb_signature<Function> signature;
};

// The prefix lets a kernel be called norm or max, as functions of the vendor's are.
#define TB_LABELLED_KERNEL(record, symbol, label, ...)                                \
  extern "C" {                                                                        \
  __device__ tb_kernel_record<sizeof(label), void(__VA_ARGS__)> record = {label, {}}; \
  }                                                                                   \
  extern "C" __global__ void symbol(__VA_ARGS__)
#define TB_KERNEL(name, ...) \
  TB_LABELLED_KERNEL(tb_record_##name, tb_kernel_##name, "\177tb_kernel " #name, __VA_ARGS__)

#define TB_ALONG(axis, vector) \
  (axis == 0 ? (tb_u32)vector.x : axis == 1 ? (tb_u32)vector.y : (tb_u32)vector.z)
TB_FUNCTION tb_u32 tb_thread_index(int axis) { return TB_ALONG(axis, threadIdx); }
TB_FUNCTION tb_u32 tb_block_size(int axis) { return TB_ALONG(axis, blockDim); }
TB_FUNCTION tb_u32 tb_block_index(int axis) { return TB_ALONG(axis, blockIdx); }
TB_FUNCTION tb_u32 tb_block_count(int axis) { return TB_ALONG(axis, gridDim); }

TB_FUNCTION void tb_barrier() { __syncthreads(); }
TB_FUNCTION void tb_fence() { __threadfence(); }

TB_FUNCTION tb_u32 tb_bits_from_f32(tb_f32 x) { return __float_as_uint(x); }
TB_FUNCTION tb_u64 tb_bits_from_f64(tb_f64 x) { return __double_as_longlong(x); }
TB_FUNCTION tb_f32 tb_f32_from_bits(tb_u32 x) { return __uint_as_float(x); }
TB_FUNCTION tb_f64 tb_f64_from_bits(tb_u64 x) { return __longlong_as_double(x); }

#define TB_MATH_F32(name) name##f
#define TB_MATH_F64(name) name
#define TB_NATIVE_RSQRT

// The integers that atomics take. `value` keeps an operand out of deduction, so that it converts to
// the type pointed to. `ordered` and `bits` are the types for which the vendors have overloads.
template <class T>
struct tb_word;

// clang-format off
#define TB_WORD(type, as_ordered, as_bits) \
  template <> struct tb_word<type> { typedef type value; typedef as_ordered ordered; typedef as_bits bits; };
TB_WORD(tb_i32, tb_i32, tb_u32) TB_WORD(tb_i64, tb_i64, tb_u64) TB_WORD(long, tb_i64, tb_u64)
TB_WORD(tb_u32, tb_u32, tb_u32) TB_WORD(tb_u64, tb_u64, tb_u64) TB_WORD(unsigned long, tb_u64, tb_u64)
#undef TB_WORD
    // clang-format on

// The dialect's primitives on CUDA. It follows cxx_runtime.h.

#define TB_FUNCTION static __device__ inline
#define TB_KERNEL(name, ...) extern "C" __global__ void name(__VA_ARGS__)
#define TB_SHARED __shared__

extern __shared__ tb_u128 tb_dynamic_shared[];
#define TB_DYNAMIC_SHARED(type, name) type* const name = reinterpret_cast<type*>(tb_dynamic_shared)

#define TB_ALONG(axis, vector) (axis == 0 ? vector.x : axis == 1 ? vector.y : vector.z)
TB_FUNCTION tb_u32 tb_thread_index(int axis) { return TB_ALONG(axis, threadIdx); }
TB_FUNCTION tb_u32 tb_block_size(int axis) { return TB_ALONG(axis, blockDim); }
TB_FUNCTION tb_u32 tb_block_index(int axis) { return TB_ALONG(axis, blockIdx); }
TB_FUNCTION tb_u32 tb_block_count(int axis) { return TB_ALONG(axis, gridDim); }

TB_FUNCTION void tb_barrier() { __syncthreads(); }
TB_FUNCTION void tb_fence() { __threadfence(); }
TB_FUNCTION tb_u32 tb_warp_shuffle(tb_u32 value, tb_u32 lane) {
  return __shfl_sync(~0U, value, lane);
}

#define tb_atomic_compare_exchange atomicCAS

TB_FUNCTION tb_u32 tb_bits_from_f32(tb_f32 x) { return __float_as_uint(x); }
TB_FUNCTION tb_u64 tb_bits_from_f64(tb_f64 x) { return __double_as_longlong(x); }
TB_FUNCTION tb_f32 tb_f32_from_bits(tb_u32 x) { return __uint_as_float(x); }
TB_FUNCTION tb_f64 tb_f64_from_bits(tb_u64 x) { return __longlong_as_double(x); }

#define TB_MATH_F32(name) name##f
#define TB_MATH_F64(name) name

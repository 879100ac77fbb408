#pragma once

/// A block for each row.
inline constexpr const char* dialect_softmax = R"(
TB_KERNEL(softmax, TB_GLOBAL tb_bf16* out, TB_GLOBAL const tb_bf16* in, tb_i32 width) {
  TB_SHARED tb_scratch scratch;
  in += (tb_i64)tb_block_index(0) * width;
  out += (tb_i64)tb_block_index(0) * width;
  tb_f32 top = -TB_INFINITY, sum = 0;
  for (tb_i32 at = tb_thread_index(0); at < width; at += tb_block_size(0))
    top = tb_max_f32(top, tb_f32_from_bf16(in[at]));
  top = tb_block_max_f32(&scratch, top);
  for (tb_i32 at = tb_thread_index(0); at < width; at += tb_block_size(0))
    sum += tb_exp_f32(tb_f32_from_bf16(in[at]) - top);
  const tb_f32 scale = 1 / tb_block_sum_f32(&scratch, sum);
  for (tb_i32 at = tb_thread_index(0); at < width; at += tb_block_size(0))
    out[at] = tb_bf16_from_f32(tb_exp_f32(tb_f32_from_bf16(in[at]) - top) * scale);
})";

/// The same as one would write it for CUDA alone. It takes only whole warps, and drops a NaN.
inline constexpr const char* native_softmax = R"(
template <class Combine>
__device__ float warp_reduce(float x, Combine combine) {
  for (int mask = 16; mask > 0; mask /= 2) x = combine(x, __shfl_xor_sync(~0U, x, mask));
  return x;
}
template <class Combine>
__device__ float block_reduce(float x, float neutral, Combine combine) {
  __shared__ float slots[32];
  x = warp_reduce(x, combine);
  if (threadIdx.x % 32 == 0) slots[threadIdx.x / 32] = x;
  __syncthreads();
  return warp_reduce(threadIdx.x % 32 < blockDim.x / 32 ? slots[threadIdx.x % 32] : neutral, combine);
}
__device__ float widen(unsigned short x) { return __uint_as_float(unsigned(x) << 16); }
__device__ unsigned short narrow(float x) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
extern "C" __global__ void softmax(unsigned short* out, const unsigned short* in, int width) {
  in += (long long)blockIdx.x * width;
  out += (long long)blockIdx.x * width;
  const float lowest = __uint_as_float(0xff800000);
  float top = lowest, sum = 0;
  for (int at = threadIdx.x; at < width; at += blockDim.x) top = fmaxf(top, widen(in[at]));
  top = block_reduce(top, lowest, [](float a, float b) { return fmaxf(a, b); });
  for (int at = threadIdx.x; at < width; at += blockDim.x) sum += expf(widen(in[at]) - top);
  const float scale = 1 / block_reduce(sum, 0, [](float a, float b) { return a + b; });
  for (int at = threadIdx.x; at < width; at += blockDim.x)
    out[at] = narrow(expf(widen(in[at]) - top) * scale);
})";

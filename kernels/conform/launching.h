// The kernels of src/conform/launching.cpp.

typedef struct {
  tb_u64 first, second, third;
} triple;

TB_KERNEL(arguments, tb_i8 a, TB_GLOBAL tb_u64* out, tb_u16 b, tb_i64 c, tb_f32 d, triple e,
          tb_i32 f, TB_GLOBAL const tb_u8* null) {
  out[0] = (tb_u64)(tb_i64)a;
  out[1] = b;
  out[2] = (tb_u64)c;
  out[3] = tb_bits_from_f32(d);
  out[4] = e.first;
  out[5] = e.second;
  out[6] = e.third;
  out[7] = (tb_u64)(tb_i64)f;
  out[8] = null == 0;
}

TB_KERNEL(indices, TB_GLOBAL tb_u64* out, tb_u64 threads) {
  tb_u64 block = 0;
  for (int axis = 2; axis >= 0; --axis) block = block * tb_block_count(axis) + tb_block_index(axis);
  const tb_u64 number = block * tb_block_threads() + tb_thread_rank();
  if (number >= threads) return;
  out += number * 23;
  for (int axis = 0; axis < 3; ++axis) {
    *out++ = tb_thread_index(axis);
    *out++ = tb_block_size(axis);
    *out++ = tb_block_index(axis);
    *out++ = tb_block_count(axis);
    *out++ = tb_global_index(axis);
    *out++ = tb_global_size(axis);
  }
  *out++ = tb_thread_rank();
  *out++ = tb_block_threads();
  *out++ = tb_lane();
  *out++ = tb_warp_lanes();
  *out = TB_WARP_WIDTH;
}

TB_KERNEL(step_once, TB_GLOBAL tb_u64* state, tb_u64 term) {
  tb_fence();
  *state = *state * 3 + term;
}

#define EACH_WORD for (tb_u64 at = tb_thread_rank(); at < words; at += tb_block_threads())

// Two reversals make a rotation. In each, a thread swaps words that other threads have written.
#define REVERSE(tile, sum)                           \
  EACH_WORD {                                        \
    const tb_u64 other = (sum + words - at) % words; \
    if (at < other) {                                \
      const tb_u64 word = tile[at];                  \
      tile[at] = tile[other];                        \
      tile[other] = word;                            \
    }                                                \
  }                                                  \
  tb_barrier();

#define ROTATE_IN(tile)                                      \
  TB_GLOBAL tb_u64* own = tiles + tb_block_index(0) * words; \
  EACH_WORD tile[at] = own[at];                              \
  tb_barrier();                                              \
  REVERSE(tile, 2) REVERSE(tile, words - 1)

TB_KERNEL(rotate_global, TB_GLOBAL tb_u64* tiles, tb_u64 words) {
  TB_GLOBAL tb_u64* own = tiles + tb_block_index(0) * words;
  REVERSE(own, 2)
  REVERSE(own, words - 1)
}

TB_KERNEL(rotate_static, TB_GLOBAL tb_u64* tiles, tb_u64 words) {
  TB_SHARED tb_u64 tile[150];
  ROTATE_IN(tile)
  EACH_WORD own[at] = tile[at];
}

// The result is spoilt if the two kinds of shared memory overlap, or the tile is misaligned.
TB_KERNEL(rotate_dynamic, TB_GLOBAL tb_u64* tiles, tb_u64 words) {
  TB_SHARED tb_u32 beside[1];
  TB_DYNAMIC_SHARED(tb_u64, tile);
  if (tb_thread_rank() == 0) beside[0] = (tb_u32)words;
  ROTATE_IN(tile)
  EACH_WORD own[at] = tile[at] + (beside[0] - words) + (tb_u64)tile % 16;
}

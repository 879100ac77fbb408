// The kernels of src/conform's atomics.cpp, maths.cpp and reductions.cpp. Each number comes and
// goes as its bits, in a word of 64.

// clang-format off
#define CARRY(T, unpacked, packed)                            \
  TB_FUNCTION tb_##T unpack_##T(tb_u64 word) { unpacked; }    \
  TB_FUNCTION tb_u64 pack_##T(tb_##T x) { return packed; }
CARRY(i32, return (tb_i32)word, (tb_u32)x)
CARRY(u32, return (tb_u32)word, x)
CARRY(i64, return (tb_i64)word, (tb_u64)x)
CARRY(u64, return word, x)
CARRY(f16, tb_f16 x; x.bits = (tb_u16)word; return x, x.bits)
CARRY(bf16, tb_bf16 x; x.bits = (tb_u16)word; return x, x.bits)
CARRY(f32, return tb_f32_from_bits((tb_u32)word), tb_bits_from_f32(x))

#define EACH_ITEM for (tb_u64 at = tb_global_index(0); at < count; at += tb_global_size(0))

#define CONVERT(T)                                                                            \
  TB_KERNEL(convert_##T, TB_GLOBAL tb_u64* out, TB_GLOBAL const tb_u64* in, tb_u64 count) {   \
    EACH_ITEM {                                                                               \
      out[2 * at] = pack_##T(tb_##T##_from_f32(unpack_f32(in[at])));                          \
      out[2 * at + 1] = pack_f32(tb_f32_from_##T(unpack_##T(at / 4)));                        \
    }                                                                                         \
  }

#define OF_1(name, T) *next++ = pack_##T(tb_##name##_##T(a));
#define OF_2(name, T) *next++ = pack_##T(tb_##name##_##T(a, b));
#define MATHS(T, one)                                                                         \
  TB_KERNEL(maths_##T, TB_GLOBAL tb_u64* out, TB_GLOBAL const tb_u64* in, tb_u64 count) {     \
    EACH_ITEM {                                                                               \
      const tb_##T a = unpack_##T(in[3 * at]), b = unpack_##T(in[3 * at + 1]);                \
      TB_GLOBAL tb_u64* next = out + 39 * at;                                                 \
      OF_1(abs, T) OF_1(neg, T) OF_1(sqrt, T) OF_1(rsqrt, T) OF_1(cbrt, T)                    \
      OF_1(exp, T) OF_1(exp2, T) OF_1(expm1, T)                                               \
      OF_1(log, T) OF_1(log2, T) OF_1(log10, T) OF_1(log1p, T)                                \
      OF_1(sin, T) OF_1(cos, T) OF_1(tan, T) OF_1(asin, T) OF_1(acos, T) OF_1(atan, T)        \
      OF_1(sinh, T) OF_1(cosh, T) OF_1(tanh, T) OF_1(erf, T) OF_1(sigmoid, T)                 \
      OF_1(floor, T) OF_1(ceil, T) OF_1(trunc, T) OF_1(round, T)                              \
      OF_2(add, T) OF_2(sub, T) OF_2(mul, T) OF_2(div, T)                                     \
      OF_2(pow, T) OF_2(atan2, T) OF_2(fmod, T) OF_2(min, T) OF_2(max, T)                     \
      *next++ = pack_##T(tb_fma_##T(a, b, unpack_##T(in[3 * at + 2])));                       \
      *next++ = tb_is_nan_##T(a) ? one : 0;                                                   \
      *next++ = tb_is_inf_##T(a) ? one : 0;                                                   \
    }                                                                                         \
  }

// Cells are a word apart, and each operation has a row of old values.
#define OLD(row) olds[row * tb_global_size(0) + tb_global_index(0)]
#define CELL(space, T, cells, row) (space tb_##T*)(cells + row)
#define ON_INTEGERS(space, T, cells, unused)                                                  \
  OLD(0) = pack_##T(tb_atomic_add(CELL(space, T, cells, 0), x));                              \
  OLD(1) = pack_##T(tb_atomic_min(CELL(space, T, cells, 1), x));                              \
  OLD(2) = pack_##T(tb_atomic_max(CELL(space, T, cells, 2), x));                              \
  OLD(3) = pack_##T(tb_atomic_and(CELL(space, T, cells, 3), x));                              \
  OLD(4) = pack_##T(tb_atomic_or(CELL(space, T, cells, 4), x));                               \
  OLD(5) = pack_##T(tb_atomic_xor(CELL(space, T, cells, 5), x));                              \
  OLD(6) = pack_##T(tb_atomic_exchange(CELL(space, T, cells, 6), x));                         \
  OLD(7) = pack_##T(tb_atomic_compare_exchange(CELL(space, T, cells, 7), unpack_##T(initial), x));
#define ON_FLOATS(space, T, cells, add) OLD(0) = pack_##T(add##T(CELL(space, T, cells, 0), x));
#define ATOMICS(T, OPERATIONS)                                                                \
  TB_KERNEL(atomics_##T, TB_GLOBAL tb_u64* cells, TB_GLOBAL tb_u64* olds,                     \
            TB_GLOBAL const tb_u64* in, tb_u64 initial, tb_i32 in_shared) {                   \
    TB_SHARED tb_u64 tile[8];                                                                 \
    const tb_##T x = unpack_##T(in[tb_global_index(0)]);                                      \
    if (tb_thread_rank() == 0) for (int row = 0; row < 8; ++row) tile[row] = initial;         \
    tb_barrier();                                                                             \
    if (in_shared) {                                                                          \
      OPERATIONS(TB_LOCAL, T, tile, tb_shared_atomic_add_)                                    \
    } else {                                                                                  \
      OPERATIONS(TB_GLOBAL, T, cells, tb_atomic_add_)                                         \
    }                                                                                         \
    tb_barrier();                                                                             \
    if (in_shared && tb_thread_rank() == 0) for (int row = 0; row < 8; ++row) cells[row] = tile[row]; \
  }

#define THREAD ((tb_u64)tb_block_index(0) * tb_block_threads() + tb_thread_rank())

#define REDUCE(T)                                                                             \
  TB_KERNEL(reduce_##T, TB_GLOBAL tb_u64* out, TB_GLOBAL const tb_u64* in) {                  \
    TB_SHARED tb_scratch scratch;                                                             \
    const tb_##T term = unpack_##T(in[2 * THREAD]), factor = unpack_##T(in[2 * THREAD + 1]);  \
    const tb_i64 index = ((tb_i64)1 << 40) - (tb_i64)THREAD;                                  \
    TB_GLOBAL tb_u64* own = out + 12 * THREAD;                                                \
    own[0] = pack_##T(tb_warp_sum_##T(term));                                                 \
    own[1] = pack_##T(tb_warp_prod_##T(factor));                                              \
    own[2] = pack_##T(tb_warp_min_##T(term));                                                 \
    own[3] = pack_##T(tb_warp_max_##T(term));                                                 \
    own[4] = pack_i64(tb_warp_argmin_##T(term, index));                                       \
    own[5] = pack_i64(tb_warp_argmax_##T(term, index));                                       \
    own[6] = pack_##T(tb_block_sum_##T(&scratch, term));                                      \
    own[7] = pack_##T(tb_block_prod_##T(&scratch, factor));                                   \
    own[8] = pack_##T(tb_block_min_##T(&scratch, term));                                      \
    own[9] = pack_##T(tb_block_max_##T(&scratch, term));                                      \
    own[10] = pack_i64(tb_block_argmin_##T(&scratch, term, index));                           \
    own[11] = pack_i64(tb_block_argmax_##T(&scratch, term, index));                           \
  }

CONVERT(f16) CONVERT(bf16)
MATHS(f16, 0x3c00U) MATHS(bf16, 0x3f80U) MATHS(f32, 0x3f800000U)
ATOMICS(i32, ON_INTEGERS) ATOMICS(u32, ON_INTEGERS) ATOMICS(f32, ON_FLOATS)
REDUCE(i32) REDUCE(u32) REDUCE(i64) REDUCE(u64) REDUCE(f16) REDUCE(bf16) REDUCE(f32)

#define SHUFFLED(T) pack_##T(tb_warp_shuffle_##T(unpack_##T(word), lane))

#ifdef TB_NO_F64
#define SHUFFLED_F64 SHUFFLED(u64)
#else
#define SHUFFLED_F64 SHUFFLED(f64)
CARRY(f64, return tb_f64_from_bits(word), tb_bits_from_f64(x))
MATHS(f64, (tb_u64)0x3ff << 52)
REDUCE(f64)
#endif

#ifndef TB_NO_ATOMICS_64
ATOMICS(i64, ON_INTEGERS) ATOMICS(u64, ON_INTEGERS)
#ifndef TB_NO_F64
ATOMICS(f64, ON_FLOATS)
#endif
#endif

TB_KERNEL(exchanges, TB_GLOBAL tb_u64* out, TB_GLOBAL const tb_u64* in) {
  TB_SHARED tb_scratch scratch;
  const tb_u64 word = in[THREAD];
  const tb_u32 lane = (tb_lane() + 3) % tb_warp_lanes();
  TB_GLOBAL tb_u64* own = out + 10 * THREAD;
  own[0] = SHUFFLED(u32); own[1] = SHUFFLED(i32); own[2] = SHUFFLED(f32);
  own[3] = SHUFFLED(u64); own[4] = SHUFFLED(i64); own[5] = SHUFFLED_F64;
  own[6] = tb_warp_any(word % 2 == 1);
  own[7] = tb_warp_all(word % 2 == 1);
  own[8] = tb_block_any(&scratch, word % 2 == 1);
  own[9] = tb_block_all(&scratch, word % 2 == 1);
}
// clang-format on

// The dialect's reductions over a warp and over a block. They combine values in an order that the
// block's size and the warp's width fix, and give every thread the same bits.

#if TB_WARP_WIDTH == 1
#define tb_warp_shuffle(value, lane) ((void)(lane), (value))
#endif

TB_FUNCTION tb_u64 tb_warp_shuffle_u64(tb_u64 value, tb_u32 lane) {
  const tb_u64 high = tb_warp_shuffle((tb_u32)(value >> 32U), lane);
  return high << 32U | tb_warp_shuffle((tb_u32)value, lane);
}

// clang-format off
#define TB_DEFINE_SHUFFLE(type, shuffled) \
  TB_FUNCTION tb_##type tb_warp_shuffle_##type(tb_##type value, tb_u32 lane) { return shuffled; }
TB_DEFINE_SHUFFLE(u32, tb_warp_shuffle(value, lane))
TB_DEFINE_SHUFFLE(i32, (tb_i32)tb_warp_shuffle((tb_u32)value, lane))
TB_DEFINE_SHUFFLE(i64, (tb_i64)tb_warp_shuffle_u64((tb_u64)value, lane))
TB_DEFINE_SHUFFLE(f32, tb_f32_from_bits(tb_warp_shuffle(tb_bits_from_f32(value), lane)))
#ifndef TB_NO_F64
TB_DEFINE_SHUFFLE(f64, tb_f64_from_bits(tb_warp_shuffle_u64(tb_bits_from_f64(value), lane)))
#endif

// Shared memory for block reductions: a slot for each warp, and one for the result. That is why one
// reduction can follow another with no barrier between them.
#define TB_RESULT_SLOT ((TB_MAX_THREADS_PER_BLOCK + TB_WARP_WIDTH - 1) / TB_WARP_WIDTH)
typedef struct tb_scratch {
  union {
    tb_i32 i32; tb_u32 u32; tb_i64 i64; tb_u64 u64; tb_f32 f32; TB_IF_F64(tb_f64 f64;)
  } values[TB_RESULT_SLOT + 1];
  tb_i64 indices[TB_RESULT_SLOT + 1];
} tb_scratch;

// Each kind of item says how it moves between lanes, and to and from a slot.
#define TB_DEFINE_ITEMS(type)                                                                 \
  TB_FUNCTION tb_##type tb_load_slot_##type(TB_LOCAL tb_scratch* scratch, tb_u32 slot) {      \
    return scratch->values[slot].type;                                                        \
  }                                                                                           \
  TB_FUNCTION void tb_store_slot_##type(TB_LOCAL tb_scratch* scratch, tb_u32 slot,            \
                                        tb_##type item) {                                     \
    scratch->values[slot].type = item;                                                        \
  }                                                                                           \
  typedef struct { tb_##type value; tb_i64 index; } tb_indexed_##type;                        \
  TB_FUNCTION tb_indexed_##type tb_index_##type(tb_##type value, tb_i64 index) {              \
    const tb_indexed_##type item = {value, index};                                            \
    return item;                                                                              \
  }                                                                                           \
  TB_FUNCTION tb_indexed_##type tb_warp_shuffle_indexed_##type(tb_indexed_##type item,        \
                                                               tb_u32 lane) {                 \
    const tb_##type value = tb_warp_shuffle_##type(item.value, lane);                         \
    return tb_index_##type(value, tb_warp_shuffle_i64(item.index, lane));                     \
  }                                                                                           \
  TB_FUNCTION tb_indexed_##type tb_load_slot_indexed_##type(TB_LOCAL tb_scratch* scratch,     \
                                                            tb_u32 slot) {                    \
    return tb_index_##type(scratch->values[slot].type, scratch->indices[slot]);               \
  }                                                                                           \
  TB_FUNCTION void tb_store_slot_indexed_##type(TB_LOCAL tb_scratch* scratch, tb_u32 slot,    \
                                                tb_indexed_##type item) {                     \
    scratch->values[slot].type = item.value;                                                  \
    scratch->indices[slot] = item.index;                                                      \
  }

// `combined` is an expression in a and b. A fold leaves its result in lane 0.
#define TB_DEFINE_REDUCTION(name, item, combined)                                             \
  TB_FUNCTION tb_##item tb_fold_##name(tb_##item a, tb_u32 lanes) {                           \
    for (tb_u32 distance = TB_WARP_WIDTH / 2; distance > 0; distance /= 2) {                  \
      const tb_##item b = tb_warp_shuffle_##item(a, (tb_lane() + distance) % TB_WARP_WIDTH);  \
      if (tb_lane() + distance < lanes) a = combined;                                         \
    }                                                                                         \
    return a;                                                                                 \
  }                                                                                           \
  TB_FUNCTION tb_##item tb_fold_warp_##name(tb_##item a) {                                    \
    if (tb_block_threads() % TB_WARP_WIDTH != 0) return tb_fold_##name(a, tb_warp_lanes());   \
    for (tb_u32 distance = TB_WARP_WIDTH / 2; distance > 0; distance /= 2) {                  \
      const tb_##item b = tb_warp_shuffle_##item(a, tb_lane() ^ distance);                    \
      a = combined;                                                                           \
    }                                                                                         \
    return a;                                                                                 \
  }                                                                                           \
  TB_FUNCTION tb_##item tb_warp_##name(tb_##item value) {                                     \
    return tb_warp_shuffle_##item(tb_fold_warp_##name(value), 0);                             \
  }                                                                                           \
  TB_FUNCTION tb_##item tb_block_##name(TB_LOCAL tb_scratch* scratch, tb_##item value) {      \
    const tb_u32 rank = tb_thread_rank();                                                     \
    const tb_u32 warps = (tb_block_threads() + TB_WARP_WIDTH - 1) / TB_WARP_WIDTH;            \
    tb_##item a = tb_fold_warp_##name(value);                                                 \
    if (tb_lane() == 0) tb_store_slot_##item(scratch, rank / TB_WARP_WIDTH, a);               \
    tb_barrier();                                                                             \
    if (rank < TB_WARP_WIDTH) {                                                               \
      a = tb_load_slot_##item(scratch, rank < warps ? rank : 0);                              \
      if (TB_WARP_WIDTH < TB_RESULT_SLOT) {                                                   \
        for (tb_u32 slot = rank + TB_WARP_WIDTH; slot < warps; slot += TB_WARP_WIDTH) {       \
          const tb_##item b = tb_load_slot_##item(scratch, slot);                             \
          a = combined;                                                                       \
        }                                                                                     \
      }                                                                                       \
      a = tb_fold_##name(a, warps < TB_WARP_WIDTH ? warps : TB_WARP_WIDTH);                   \
      if (rank == 0) tb_store_slot_##item(scratch, TB_RESULT_SLOT, a);                        \
    }                                                                                         \
    tb_barrier();                                                                             \
    return tb_load_slot_##item(scratch, TB_RESULT_SLOT);                                      \
  }

// As in NumPy, a NaN wins, and then the lowest index.
#define TB_WINNER(better)                                                                     \
  ((a.value == b.value || (a.value != a.value && b.value != b.value)                          \
        ? a.index <= b.index : a.value better b.value || a.value != a.value) ? a : b)

#define TB_DEFINE_SEARCH(name, type, better)                                                  \
  TB_DEFINE_REDUCTION(name##_item, indexed_##type, TB_WINNER(better))                         \
  TB_FUNCTION tb_i64 tb_warp_##name(tb_##type value, tb_i64 index) {                          \
    return tb_warp_##name##_item(tb_index_##type(value, index)).index;                        \
  }                                                                                           \
  TB_FUNCTION tb_i64 tb_block_##name(TB_LOCAL tb_scratch* scratch, tb_##type value,           \
                                     tb_i64 index) {                                          \
    return tb_block_##name##_item(scratch, tb_index_##type(value, index)).index;              \
  }

// Integers add and multiply as their unsigned type, which wraps.
#define TB_DEFINE_REDUCTIONS(type, arithmetic)                                                \
  TB_DEFINE_ITEMS(type)                                                                       \
  TB_DEFINE_REDUCTION(sum_##type, type, (tb_##type)((arithmetic)a + (arithmetic)b))           \
  TB_DEFINE_REDUCTION(prod_##type, type, (tb_##type)((arithmetic)a * (arithmetic)b))          \
  TB_DEFINE_REDUCTION(min_##type, type, TB_LESSER(a, b))                                      \
  TB_DEFINE_REDUCTION(max_##type, type, TB_GREATER(a, b))                                     \
  TB_DEFINE_SEARCH(argmin_##type, type, <)                                                    \
  TB_DEFINE_SEARCH(argmax_##type, type, >)

TB_DEFINE_REDUCTIONS(i32, tb_u32)
TB_DEFINE_REDUCTIONS(u32, tb_u32)
TB_DEFINE_REDUCTIONS(i64, tb_u64)
TB_DEFINE_REDUCTIONS(u64, tb_u64)
TB_DEFINE_REDUCTIONS(f32, tb_f32)
#ifndef TB_NO_F64
TB_DEFINE_REDUCTIONS(f64, tb_f64)
#endif

TB_FUNCTION bool tb_warp_any(bool value) { return tb_warp_max_u32(value); }
TB_FUNCTION bool tb_warp_all(bool value) { return tb_warp_min_u32(value); }
TB_FUNCTION bool tb_block_any(TB_LOCAL tb_scratch* scratch, bool value) {
  return tb_block_max_u32(scratch, value);
}
TB_FUNCTION bool tb_block_all(TB_LOCAL tb_scratch* scratch, bool value) {
  return tb_block_min_u32(scratch, value);
}

// The 16-bit floats are reduced in float32, and rounded once.
#define TB_NARROW_REDUCTION(name, type)                                                       \
  TB_FUNCTION tb_##type tb_warp_##name##type(tb_##type value) {                               \
    return tb_##type##_from_f32(tb_warp_##name##f32(tb_f32_from_##type(value)));              \
  }                                                                                           \
  TB_FUNCTION tb_##type tb_block_##name##type(TB_LOCAL tb_scratch* scratch, tb_##type value) { \
    return tb_##type##_from_f32(tb_block_##name##f32(scratch, tb_f32_from_##type(value)));    \
  }
#define TB_NARROW_SEARCH(name, type)                                                          \
  TB_FUNCTION tb_i64 tb_warp_##name##type(tb_##type value, tb_i64 index) {                    \
    return tb_warp_##name##f32(tb_f32_from_##type(value), index);                             \
  }                                                                                           \
  TB_FUNCTION tb_i64 tb_block_##name##type(TB_LOCAL tb_scratch* scratch, tb_##type value,     \
                                           tb_i64 index) {                                    \
    return tb_block_##name##f32(scratch, tb_f32_from_##type(value), index);                   \
  }
#define TB_NARROW_REDUCTIONS(type)                                                            \
  TB_NARROW_REDUCTION(sum_, type) TB_NARROW_REDUCTION(prod_, type)                            \
  TB_NARROW_REDUCTION(min_, type) TB_NARROW_REDUCTION(max_, type)                             \
  TB_NARROW_SEARCH(argmin_, type) TB_NARROW_SEARCH(argmax_, type)

TB_NARROW_REDUCTIONS(f16)
TB_NARROW_REDUCTIONS(bf16)
// clang-format on

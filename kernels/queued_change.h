// One atomic operation on one word, in the kernel dialect. It follows queued_jobs.h and folds.h.

#ifndef TB_SYSTEM_ATOMICS
#define tb_system_atomic_add tb_atomic_add
#define tb_system_atomic_exchange tb_atomic_exchange
#define tb_system_atomic_compare_exchange tb_atomic_compare_exchange
#endif

// As on the host, a NaN wins and an equal number changes nothing.
TB_FUNCTION bool tb_replaces(struct tb_change change, tb_u64 before) {
  const bool least = change.operation == TB_CHANGE_MIN;
  if (change.type_code != TB_CODE_FLOAT) {
    const struct tb_fold order = {TB_MIN, change.type_code, change.bytes};
    const tb_u64 a = change.value ^ tb_order_bits(order), b = before ^ tb_order_bits(order);
    return least ? a < b : a > b;
  }
  const bool wide = change.bytes == 8;
  const tb_f64 a = wide ? tb_f64_from_bits(change.value) : tb_f32_from_bits((tb_u32)change.value);
  const tb_f64 b = wide ? tb_f64_from_bits(before) : tb_f32_from_bits((tb_u32)before);
  return a != a || (least ? a < b : a > b);
}

TB_FUNCTION tb_u64 tb_changed(struct tb_change change, tb_u64 before) {
  const struct tb_fold sum = {TB_SUM, change.type_code, change.bytes};
  if (change.operation == TB_CHANGE_ADD) return tb_fold_combine(sum, before, change.value);
  if (change.operation == TB_CHANGE_AND) return before & change.value;
  if (change.operation == TB_CHANGE_OR) return before | change.value;
  if (change.operation == TB_CHANGE_XOR) return before ^ change.value;
  return tb_replaces(change, before) ? change.value : before;
}

// What signals use is one instruction, which others' traffic cannot starve.
#define TB_DEFINE_CHANGE(name, word)                                                          \
  TB_FUNCTION word name(TB_GLOBAL word* at, struct tb_change change) {                        \
    const word value = (word)change.value;                                                    \
    if (change.operation == TB_CHANGE_EXCHANGE) return tb_system_atomic_exchange(at, value);  \
    if (change.operation == TB_CHANGE_ADD && change.type_code != TB_CODE_FLOAT) {             \
      return tb_system_atomic_add(at, value);                                                 \
    }                                                                                         \
    if (change.operation == TB_CHANGE_IF_EQUAL) {                                             \
      return tb_system_atomic_compare_exchange(at, (word)change.expected, value);             \
    }                                                                                         \
    word seen = *(TB_GLOBAL volatile word*)at, before;                                        \
    if (change.operation == TB_CHANGE_NOTHING) return seen;                                   \
    do {                                                                                      \
      before = seen;                                                                          \
      seen = tb_system_atomic_compare_exchange(at, before, (word)tb_changed(change, before)); \
    } while (seen != before);                                                                 \
    return before;                                                                            \
  }
TB_DEFINE_CHANGE(tb_change_32, tb_u32)
TB_DEFINE_CHANGE(tb_change_64, tb_u64)

TB_KERNEL(tb_queued_change, TB_GLOBAL tb_u8* word, struct tb_change change,
          TB_GLOBAL tb_u64* before, TB_GLOBAL const tb_u32* stop) {
  if (stop && *(TB_GLOBAL const volatile tb_u32*)stop != 0) return;
  tb_fence_system();
  const tb_u64 seen = change.bytes == 8 ? tb_change_64((TB_GLOBAL tb_u64*)word, change)
                                        : tb_change_32((TB_GLOBAL tb_u32*)word, change);
  tb_fence_system();
  if (before) *before = seen;
}

// The operations of a reduction, on an element's bits, in the kernel dialect. They follow the
// host's, in src/memory/vector_folds.hpp: read each source, combine from first to last, and finish.

#ifndef TB_NO_F64

// ReduceOp's numbers, and DLPack's type codes.
enum { TB_SUM, TB_AVG, TB_PROD, TB_MIN, TB_MAX, TB_ALL, TB_ANY, TB_ODD, TB_AND, TB_OR, TB_XOR };
enum { TB_CODE_SIGNED, TB_CODE_UNSIGNED, TB_CODE_FLOAT, TB_CODE_BFLOAT = 4 };

// Of integers, or of floats of 16 bits or more. Integers have no TB_AVG here.
struct tb_fold {
  tb_u32 operation, type_code, bytes;
};

// The most elements in a word that a thread folds.
#define TB_FOLDED_LANES 4

TB_FUNCTION tb_u64 tb_lane_of(tb_u128 word, tb_u32 lane, tb_u32 bytes) {
  const tb_u64 part = (lane * bytes & 8) != 0 ? word.high : word.low;
  return part >> (lane * bytes & 7) * 8 & ~0UL >> (64 - 8 * bytes);
}

// Fills a lane that is zero. A lane beyond the word is dropped.
TB_FUNCTION tb_u128 tb_with_lane(tb_u128 word, tb_u32 lane, tb_u32 bytes, tb_u64 bits) {
  const tb_u32 at = lane * bytes;
  word.low |= at < 8 ? bits << (at & 7) * 8 : 0;
  word.high |= at >= 8 && at < 16 ? bits << (at & 7) * 8 : 0;
  return word;
}

TB_FUNCTION bool tb_folds_truths(struct tb_fold fold) {
  return fold.operation >= TB_ALL && fold.operation <= TB_ODD;
}

TB_FUNCTION tb_u64 tb_sign_bit(struct tb_fold fold) { return 1UL << (8 * fold.bytes - 1); }

// Flipping these bits puts signed integers in the order of unsigned ones.
TB_FUNCTION tb_u64 tb_order_bits(struct tb_fold fold) {
  const bool compares = fold.operation == TB_MIN || fold.operation == TB_MAX;
  return compares && fold.type_code == TB_CODE_SIGNED ? tb_sign_bit(fold) : 0;
}

TB_FUNCTION tb_u32 tb_format_of(struct tb_fold fold) {
  if (fold.type_code == TB_CODE_BFLOAT) return TB_FORMAT_BFLOAT16;
  return fold.bytes == 2 ? TB_FORMAT_FLOAT16 : TB_FORMAT_FLOAT32;
}

// A 16-bit float becomes a float32.
TB_FUNCTION tb_u64 tb_fold_read(struct tb_fold fold, tb_u64 bits) {
  const bool is_float = fold.type_code >= TB_CODE_FLOAT;
  if (tb_folds_truths(fold)) return (is_float ? bits & ~tb_sign_bit(fold) : bits) != 0;
  if (!is_float || fold.bytes == 8) return bits ^ tb_order_bits(fold);
  return tb_convert_quickly((tb_u32)bits, tb_format_of(fold), TB_FORMAT_FLOAT32);
}

// A NaN wins a comparison, and -0 is less than +0. A NaN that is finished loses its payload.
// clang-format off
#define TB_DEFINE_FLOAT_FOLD(type, word, nan)                                             \
  TB_FUNCTION word tb_combine_##type(tb_u32 operation, word left, word right) {           \
    const tb_##type a = tb_##type##_from_bits(left), b = tb_##type##_from_bits(right);    \
    if (operation <= TB_PROD) return tb_bits_from_##type(operation == TB_PROD ? a * b : a + b); \
    if (a == b) return operation == TB_MIN ? left | right : left & right;                 \
    return a != a || (operation == TB_MIN ? a < b : a > b) ? left : right;                \
  }                                                                                       \
  TB_FUNCTION word tb_finish_##type(tb_u32 operation, word bits, tb_u32 sources) {        \
    tb_##type value = tb_##type##_from_bits(bits);                                        \
    if (operation == TB_AVG) value /= (tb_##type)sources;                                 \
    return value == value ? tb_bits_from_##type(value) : nan;                             \
  }
TB_DEFINE_FLOAT_FOLD(f32, tb_u32, 0x7fc00000U)
TB_DEFINE_FLOAT_FOLD(f64, tb_u64, 0x7ff8000000000000UL)
// clang-format on

TB_FUNCTION tb_u64 tb_fold_combine(struct tb_fold fold, tb_u64 left, tb_u64 right) {
  const tb_u32 operation = fold.operation;
  if (operation == TB_ALL || operation == TB_AND) return left & right;
  if (operation == TB_ANY || operation == TB_OR) return left | right;
  if (operation == TB_ODD || operation == TB_XOR) return left ^ right;
  if (fold.type_code >= TB_CODE_FLOAT) {
    if (fold.bytes == 8) return tb_combine_f64(operation, left, right);
    return tb_combine_f32(operation, (tb_u32)left, (tb_u32)right);
  }
  if (operation <= TB_PROD) return operation == TB_PROD ? left * right : left + right;
  return (left < right) == (operation == TB_MIN) ? left : right;
}

TB_FUNCTION tb_u64 tb_fold_finish(struct tb_fold fold, tb_u64 bits, tb_u32 sources) {
  if (fold.type_code < TB_CODE_FLOAT) {
    return (bits ^ tb_order_bits(fold)) & (2 * tb_sign_bit(fold) - 1);
  }
  if (tb_folds_truths(fold)) {
    bits *= fold.bytes == 8 ? tb_bits_from_f64(1) : tb_bits_from_f32(1);
  }
  if (fold.bytes == 8) return tb_finish_f64(fold.operation, bits, sources);
  const tb_u32 wide = tb_finish_f32(fold.operation, (tb_u32)bits, sources);
  return tb_convert_quickly(wide, TB_FORMAT_FLOAT32, tb_format_of(fold));
}

#endif

// The folds that folds.h leaves out, in the kernel dialect. It follows that and queued_jobs.h.

// ---- float8, which is folded as float32 ----

TB_FUNCTION tb_u32 tb_power_of_two(tb_u32 exponent) { return (127U + exponent) << 23U; }

TB_FUNCTION tb_u32 tb_widen_float8(struct tb_float8 format, tb_u32 code) {
  const tb_u32 magnitude = code & 0x7fU;
  if (magnitude > format.overflow || magnitude == format.nan || code == format.nan) {
    return 0x7fc00000U;
  }
  const tb_f32 least = tb_f32_from_bits(tb_power_of_two(1 - format.bias - format.mantissa_bits));
  tb_u32 bits = (magnitude << (23 - format.mantissa_bits)) + tb_power_of_two(0 - format.bias);
  if (magnitude >> format.mantissa_bits == 0) bits = tb_bits_from_f32(least * (tb_f32)magnitude);
  return (magnitude == format.overflow ? 0x7f800000U : bits) | (code & 0x80U) << 24U;
}

TB_FUNCTION tb_u32 tb_narrow_float8(struct tb_float8 format, tb_u32 wide) {
  const tb_u32 magnitude = wide & 0x7fffffffU, dropped = 23 - format.mantissa_bits;
  if (magnitude > 0x7f800000U) return format.nan;
  // This number's last place is the format's smallest step, so adding it rounds.
  const tb_u32 anchor = tb_power_of_two(1 - format.bias + dropped);
  tb_u32 code = tb_bits_from_f32(tb_f32_from_bits(magnitude) + tb_f32_from_bits(anchor)) - anchor;
  if (magnitude >= tb_power_of_two(1 - format.bias)) {
    code = tb_round_off(magnitude - tb_power_of_two(0 - format.bias), dropped);
  }
  if (code > format.overflow) code = format.overflow;
  return code == 0 && format.nan == 0x80U ? 0 : code | wide >> 31U << 7U;
}

// ---- What takes two numbers to fold ----

// An integer's high and low digits of 32 bits, or a complex number's real and imaginary bits.
struct tb_pair {
  tb_u64 first, second;
};

// A signed integer is raised by half its range, which raises a mean by as much.
TB_FUNCTION tb_u64 tb_raise_of(struct tb_fold fold) {
  return fold.type_code == TB_CODE_SIGNED ? tb_sign_bit(fold) : 0;
}

TB_FUNCTION struct tb_pair tb_digits_of(struct tb_fold fold, tb_u64 bits) {
  const tb_u64 raised = bits ^ tb_raise_of(fold);
  const struct tb_pair digits = {raised >> 32U, raised & 0xffffffffU};
  return digits;
}

// It is exact, and then rounded towards zero.
TB_FUNCTION tb_u64 tb_mean_of(struct tb_fold fold, struct tb_pair sums, tb_u32 sources) {
  const tb_u64 rest = (sums.first % sources << 32U) + sums.second;
  const tb_u64 below = (sums.first / sources << 32U) + rest / sources;
  return (below + (below < tb_raise_of(fold) && rest % sources != 0)) ^ tb_raise_of(fold);
}

// A GPU's compiler would fuse the product with the sum that takes it, and round only once.
TB_FUNCTION tb_u64 tb_lone_product(tb_u32 bytes, tb_u64 left, tb_u64 right, tb_u32 zero) {
  const struct tb_fold product = {TB_PROD, TB_CODE_FLOAT, bytes};
  return tb_fold_combine(product, left, right) ^ zero;
}

TB_FUNCTION struct tb_pair tb_combine_pairs(struct tb_fold fold, struct tb_pair a, struct tb_pair b,
                                            tb_u32 zero) {
  const struct tb_pair digits = {a.first + b.first, a.second + b.second};
  if (fold.operation == TB_AVG) return digits;
  const tb_u32 bytes = fold.bytes;
  const struct tb_fold sum = {TB_SUM, TB_CODE_FLOAT, bytes};
  const struct tb_pair product = {
      tb_fold_combine(sum, tb_lone_product(bytes, a.first, b.first, zero),
                      tb_lone_product(bytes, a.second, b.second, zero) ^ tb_sign_bit(fold)),
      tb_fold_combine(sum, tb_lone_product(bytes, a.second, b.first, zero),
                      tb_lone_product(bytes, a.first, b.second, zero))};
  return product;
}

// Conversions among float32, float16 and bfloat16, in the kernel dialect. The host compiles this
// file too. They work on bits, so no device's floating-point mode can change a result.

#define TB_FORMAT_FLOAT32 0
#define TB_FORMAT_FLOAT16 1
#define TB_FORMAT_BFLOAT16 2

// Drops the low bits, rounding to nearest even.
TB_FUNCTION tb_u32 tb_round_off(tb_u32 value, tb_u32 bits) {
  return (value + (1U << (bits - 1U)) - 1U + ((value >> bits) & 1U)) >> bits;
}

TB_FUNCTION tb_u32 tb_narrow_bfloat16(tb_u32 wide) {
  const tb_u32 quiet_nan = (wide >> 16U) | 0x40U;
  return (wide & 0x7fffffffU) > 0x7f800000U ? quiet_nan : tb_round_off(wide, 16U);
}

TB_FUNCTION tb_u32 tb_narrow_float16(tb_u32 wide) {
  const tb_u32 magnitude = wide & 0x7fffffffU;
  const tb_u32 shift = 126U - (magnitude >> 23U);
  const tb_u32 subnormal =
      tb_round_off((magnitude & 0x7fffffU) | 0x800000U, shift - 1U < 31U ? shift : 31U);
  tb_u32 result = magnitude >= 0x38800000U ? tb_round_off(magnitude - 0x38000000U, 13U) : subnormal;
  result = magnitude >= 0x477ff000U ? 0x7c00U : result;
  result = magnitude > 0x7f800000U ? 0x7e00U | ((magnitude >> 13U) & 0x3ffU) : result;
  return ((wide >> 16U) & 0x8000U) | result;
}

TB_FUNCTION tb_u32 tb_widen_float16(tb_u32 narrow) {
  const tb_u32 magnitude = narrow & 0x7fffU;
  // Shift a subnormal up until its leading bit stands where a normal number implies one.
  tb_u32 shift = magnitude < 0x8U ? 8U : 0U;
  shift += (magnitude << shift) < 0x80U ? 4U : 0U;
  shift += (magnitude << shift) < 0x200U ? 2U : 0U;
  shift += (magnitude << shift) < 0x400U ? 1U : 0U;
  tb_u32 result = (magnitude << (shift + 13U)) + ((112U - shift) << 23U);
  result = magnitude >= 0x7c00U ? (magnitude << 13U) | 0x7f800000U : result;
  result = magnitude == 0U ? 0U : result;
  return ((narrow & 0x8000U) << 16U) | result;
}

TB_FUNCTION tb_u32 tb_convert(tb_u32 value, tb_u32 from, tb_u32 to) {
  if (from == TB_FORMAT_FLOAT16) value = tb_widen_float16(value);
  if (from == TB_FORMAT_BFLOAT16) value <<= 16U;
  if (to == TB_FORMAT_FLOAT16) return tb_narrow_float16(value);
  return to == TB_FORMAT_BFLOAT16 ? tb_narrow_bfloat16(value) : value;
}

// The dialect's 16-bit floats and its maths. It follows a plugin's runtime source and convert.h.

#define TB_INFINITY tb_f32_from_bits(0x7f800000U)

#ifndef TB_NATIVE_F16
TB_FUNCTION tb_f32 tb_f32_from_f16(tb_f16 x) { return tb_f32_from_bits(tb_widen_float16(x.bits)); }

TB_FUNCTION tb_f16 tb_f16_from_f32(tb_f32 x) {
  const tb_f16 result = {(tb_u16)tb_narrow_float16(tb_bits_from_f32(x))};
  return result;
}
#endif

TB_FUNCTION tb_f32 tb_f32_from_bf16(tb_bf16 x) { return tb_f32_from_bits((tb_u32)x.bits << 16U); }

#ifndef TB_NATIVE_BF16
TB_FUNCTION tb_bf16 tb_bf16_from_f32(tb_f32 x) {
  const tb_bf16 result = {(tb_u16)tb_narrow_bfloat16(tb_bits_from_f32(x))};
  return result;
}
#endif

#ifdef TB_NO_F64
#define TB_IF_F64(definition)
#else
#define TB_IF_F64(definition) definition
#endif

// clang-format off

// A 16-bit function works in float32 and rounds once. Names are pasted before they are passed on,
// because a vendor's header may have made a macro of one such as exp.
#define TB_NARROW_1(function, type, wide)                                  \
  TB_FUNCTION tb_##type function##type(tb_##type x) {                      \
    const tb_f32 a = tb_f32_from_##type(x);                                \
    return tb_##type##_from_f32(wide);                                     \
  }
#define TB_NARROW_2(function, type, wide)                                  \
  TB_FUNCTION tb_##type function##type(tb_##type x, tb_##type y) {         \
    const tb_f32 a = tb_f32_from_##type(x), b = tb_f32_from_##type(y);     \
    return tb_##type##_from_f32(wide);                                     \
  }
#define TB_DEFINE_1(function, in_f32, in_f64)                              \
  TB_FUNCTION tb_f32 function##f32(tb_f32 a) { return in_f32; }            \
  TB_IF_F64(TB_FUNCTION tb_f64 function##f64(tb_f64 a) { return in_f64; }) \
  TB_NARROW_1(function, f16, in_f32) TB_NARROW_1(function, bf16, in_f32)
#define TB_DEFINE_2(function, in_f32, in_f64)                                        \
  TB_FUNCTION tb_f32 function##f32(tb_f32 a, tb_f32 b) { return in_f32; }            \
  TB_IF_F64(TB_FUNCTION tb_f64 function##f64(tb_f64 a, tb_f64 b) { return in_f64; }) \
  TB_NARROW_2(function, f16, in_f32) TB_NARROW_2(function, bf16, in_f32)
#define TB_LIBRARY_1(name, in_c) \
  TB_DEFINE_1(tb_##name##_, TB_MATH_F32(in_c)(a), TB_MATH_F64(in_c)(a))
#define TB_LIBRARY_2(name, in_c) \
  TB_DEFINE_2(tb_##name##_, TB_MATH_F32(in_c)(a, b), TB_MATH_F64(in_c)(a, b))

TB_LIBRARY_1(abs, fabs)   TB_LIBRARY_1(sqrt, sqrt)   TB_LIBRARY_1(cbrt, cbrt)
TB_LIBRARY_1(exp, exp)    TB_LIBRARY_1(exp2, exp2)   TB_LIBRARY_1(expm1, expm1)
TB_LIBRARY_1(log, log)    TB_LIBRARY_1(log2, log2)   TB_LIBRARY_1(log10, log10)
TB_LIBRARY_1(log1p, log1p)
TB_LIBRARY_1(sin, sin)    TB_LIBRARY_1(cos, cos)     TB_LIBRARY_1(tan, tan)
TB_LIBRARY_1(asin, asin)  TB_LIBRARY_1(acos, acos)   TB_LIBRARY_1(atan, atan)
TB_LIBRARY_1(sinh, sinh)  TB_LIBRARY_1(cosh, cosh)   TB_LIBRARY_1(tanh, tanh)
TB_LIBRARY_1(erf, erf)
TB_LIBRARY_1(floor, floor) TB_LIBRARY_1(ceil, ceil)  TB_LIBRARY_1(trunc, trunc)
TB_LIBRARY_1(round, rint)
TB_LIBRARY_2(pow, pow)    TB_LIBRARY_2(atan2, atan2) TB_LIBRARY_2(fmod, fmod)

#ifdef TB_NATIVE_RSQRT
TB_LIBRARY_1(rsqrt, rsqrt)
#else
TB_DEFINE_1(tb_rsqrt_, 1 / tb_sqrt_f32(a), 1 / tb_sqrt_f64(a))
#endif
TB_DEFINE_1(tb_sigmoid_, 1 / (1 + tb_exp_f32(-a)), 1 / (1 + tb_exp_f64(-a)))
TB_DEFINE_1(tb_neg_, -a, -a)
TB_DEFINE_2(tb_add_, a + b, a + b)
TB_DEFINE_2(tb_sub_, a - b, a - b)
TB_DEFINE_2(tb_mul_, a * b, a * b)
TB_DEFINE_2(tb_div_, a / b, a / b)

// A NaN on either side is the result, as in NumPy.
#ifndef TB_LESSER
#define TB_LESSER(a, b) (a < b || a != a ? a : b)
#define TB_GREATER(a, b) (a > b || a != a ? a : b)
#endif
TB_DEFINE_2(tb_min_, TB_LESSER(a, b), TB_LESSER(a, b))
TB_DEFINE_2(tb_max_, TB_GREATER(a, b), TB_GREATER(a, b))

#define TB_DEFINE_CLASSES(type, wide)                                      \
  TB_FUNCTION int tb_is_nan_##type(tb_##type x) { return wide != wide; }   \
  TB_FUNCTION int tb_is_inf_##type(tb_##type x) { return wide == TB_INFINITY || wide == -TB_INFINITY; }
TB_DEFINE_CLASSES(f32, x)
TB_IF_F64(TB_DEFINE_CLASSES(f64, x))
TB_DEFINE_CLASSES(f16, tb_f32_from_f16(x))
TB_DEFINE_CLASSES(bf16, tb_f32_from_bf16(x))

#define TB_NARROW_FMA(type)                                                \
  TB_FUNCTION tb_##type tb_fma_##type(tb_##type a, tb_##type b, tb_##type c) { \
    return tb_##type##_from_f32(                                           \
        tb_fma_f32(tb_f32_from_##type(a), tb_f32_from_##type(b), tb_f32_from_##type(c))); \
  }
TB_FUNCTION tb_f32 tb_fma_f32(tb_f32 a, tb_f32 b, tb_f32 c) { return TB_MATH_F32(fma)(a, b, c); }
#ifndef TB_NO_F64
TB_FUNCTION tb_f64 tb_fma_f64(tb_f64 a, tb_f64 b, tb_f64 c) { return TB_MATH_F64(fma)(a, b, c); }
#endif
TB_NARROW_FMA(f16)
TB_NARROW_FMA(bf16)

// clang-format on

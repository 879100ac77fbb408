// Atomic addition of floats, for a plugin whose runtime source has integer atomics only.

#ifndef TB_NATIVE_FLOAT_ATOMICS

#define TB_DEFINE_ATOMIC_ADD(name, space, type, word)                                \
  TB_FUNCTION tb_##type name(space tb_##type* address, tb_##type value) {            \
    word seen = 0, expected;                                                         \
    do {                                                                             \
      expected = seen;                                                               \
      const word sum = tb_bits_from_##type(tb_##type##_from_bits(expected) + value); \
      seen = tb_atomic_compare_exchange((space word*)address, expected, sum);        \
    } while (seen != expected);                                                      \
    return tb_##type##_from_bits(seen);                                              \
  }

TB_DEFINE_ATOMIC_ADD(tb_atomic_add_f32, TB_GLOBAL, f32, tb_u32)
TB_DEFINE_ATOMIC_ADD(tb_shared_atomic_add_f32, TB_LOCAL, f32, tb_u32)

#if !defined(TB_NO_F64) && !defined(TB_NO_ATOMICS_64)
TB_DEFINE_ATOMIC_ADD(tb_atomic_add_f64, TB_GLOBAL, f64, tb_u64)
TB_DEFINE_ATOMIC_ADD(tb_shared_atomic_add_f64, TB_LOCAL, f64, tb_u64)
#endif

#endif

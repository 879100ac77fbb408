// The start of the runtime source of any device whose compiler takes C++17: the dialect's types,
// and a record of a kernel's parameters.

typedef signed char tb_i8;
typedef unsigned char tb_u8;
typedef short tb_i16;
typedef unsigned short tb_u16;
typedef int tb_i32;
typedef unsigned int tb_u32;
typedef long long tb_i64;
typedef unsigned long long tb_u64;
typedef float tb_f32;
typedef double tb_f64;

struct tb_f16 {
  tb_u16 bits;
};
struct tb_bf16 {
  tb_u16 bits;
};
struct alignas(16) tb_u128 {
  tb_u64 low, high;
};

#define TB_GLOBAL
#define TB_LOCAL

// Has the layout of plugin.h's tb_parameter.
struct tb_parameter_record {
  tb_u32 bytes;
  tb_u8 kind, type_code, type_bits, reserved;
};

template <class T, bool = __is_enum(T)>
struct tb_type_of {
  static constexpr tb_u8 code = 0, bits = 0;
};

template <class T>
struct tb_type_of<T, true> : tb_type_of<__underlying_type(T)> {};

// clang-format off
#define TB_TYPE(type, dlpack_code) \
  template <> struct tb_type_of<type> { static constexpr tb_u8 code = dlpack_code, bits = sizeof(type) * 8; };
TB_TYPE(tb_i8, 0) TB_TYPE(tb_i16, 0) TB_TYPE(tb_i32, 0) TB_TYPE(tb_i64, 0) TB_TYPE(long, 0)
TB_TYPE(tb_u8, 1) TB_TYPE(tb_u16, 1) TB_TYPE(tb_u32, 1) TB_TYPE(tb_u64, 1) TB_TYPE(unsigned long, 1)
TB_TYPE(tb_f16, 2) TB_TYPE(tb_f32, 2) TB_TYPE(tb_f64, 2) TB_TYPE(tb_bf16, 4) TB_TYPE(bool, 6)
TB_TYPE(tb_u128, 1) TB_TYPE(char, 0)
#undef TB_TYPE

#define TB_PARAMETER(pattern, kind)                                                 \
  template <class T> struct tb_parameter_of pattern {                               \
    static constexpr tb_u8 passed = kind, code = tb_type_of<T>::code, bits = tb_type_of<T>::bits; \
  };
TB_PARAMETER(, 1)
TB_PARAMETER(<T*>, 2) TB_PARAMETER(<volatile T*>, 2)
TB_PARAMETER(<const T*>, 3) TB_PARAMETER(<const volatile T*>, 3)
#undef TB_PARAMETER

// The initial values describe the parameters of a function of that type.
template <class Function>
struct tb_signature;
// clang-format on

template <class... Parameters>
struct tb_signature<void(Parameters...)> {
  tb_u32 count = sizeof...(Parameters);
  tb_parameter_record parameters[sizeof...(Parameters) + 1] = {
      {sizeof(Parameters), tb_parameter_of<Parameters>::passed, tb_parameter_of<Parameters>::code,
       tb_parameter_of<Parameters>::bits, 0}...};
};

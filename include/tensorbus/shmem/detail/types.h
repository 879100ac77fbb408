/* The standard's tables of types. Each list calls F(X, TYPE, _TYPENAME) for each of its rows.
 *
 * A list named DISTINCT leaves out the rows that are another row's type under a second name, so
 * that overloads and generic selections can be made of it. Names start with an underscore because
 * programs define macros such as `uint` and `size`. */
#pragma once

#include <stddef.h>
#include <stdint.h>

__extension__ typedef float _Complex tb_shmem_complexf;
__extension__ typedef double _Complex tb_shmem_complexd;

/* clang-format off */
#define TB_SHMEM_SIGNED(F, X) F(X, int, _int) F(X, long, _long) F(X, long long, _longlong)
#define TB_SHMEM_UNSIGNED(F, X) \
  F(X, unsigned int, _uint) F(X, unsigned long, _ulong) F(X, unsigned long long, _ulonglong)
#define TB_SHMEM_SHORT(F, X) F(X, short, _short) F(X, unsigned short, _ushort)
#define TB_SHMEM_FLOATING(F, X) F(X, float, _float) F(X, double, _double)
#define TB_SHMEM_REAL(F, X) TB_SHMEM_FLOATING(F, X) F(X, long double, _longdouble)
#define TB_SHMEM_COMPLEX(F, X) F(X, tb_shmem_complexf, _complexf) F(X, tb_shmem_complexd, _complexd)
#define TB_SHMEM_EXACT_SIGNED(F, X) F(X, int32_t, _int32) F(X, int64_t, _int64)
#define TB_SHMEM_EXACT_UNSIGNED(F, X) F(X, uint32_t, _uint32) F(X, uint64_t, _uint64)
#define TB_SHMEM_NARROW_SIGNED(F, X) F(X, int8_t, _int8) F(X, int16_t, _int16)
#define TB_SHMEM_NARROW_UNSIGNED(F, X) F(X, uint8_t, _uint8) F(X, uint16_t, _uint16)
#define TB_SHMEM_WORD_ALIASES(F, X) \
  TB_SHMEM_EXACT_SIGNED(F, X) TB_SHMEM_EXACT_UNSIGNED(F, X) \
  F(X, size_t, _size) F(X, ptrdiff_t, _ptrdiff)

#define TB_SHMEM_DISTINCT_AMO(F, X) TB_SHMEM_SIGNED(F, X) TB_SHMEM_UNSIGNED(F, X)
#define TB_SHMEM_ALL_AMO(F, X) TB_SHMEM_DISTINCT_AMO(F, X) TB_SHMEM_WORD_ALIASES(F, X)

#define TB_SHMEM_DISTINCT_EXTENDED_AMO(F, X) TB_SHMEM_DISTINCT_AMO(F, X) TB_SHMEM_FLOATING(F, X)
#define TB_SHMEM_ALL_EXTENDED_AMO(F, X) TB_SHMEM_ALL_AMO(F, X) TB_SHMEM_FLOATING(F, X)

#define TB_SHMEM_DISTINCT_BITWISE_AMO(F, X) TB_SHMEM_UNSIGNED(F, X) TB_SHMEM_EXACT_SIGNED(F, X)
#define TB_SHMEM_ALL_BITWISE_AMO(F, X) \
  TB_SHMEM_DISTINCT_BITWISE_AMO(F, X) TB_SHMEM_EXACT_UNSIGNED(F, X)

#define TB_SHMEM_DISTINCT_SYNC(F, X) TB_SHMEM_DISTINCT_AMO(F, X) TB_SHMEM_SHORT(F, X)
#define TB_SHMEM_ALL_SYNC(F, X) TB_SHMEM_ALL_AMO(F, X) TB_SHMEM_SHORT(F, X)

#define TB_SHMEM_DISTINCT_RMA(F, X) \
  TB_SHMEM_DISTINCT_SYNC(F, X) TB_SHMEM_REAL(F, X) \
  F(X, char, _char) F(X, signed char, _schar) F(X, unsigned char, _uchar)
#define TB_SHMEM_ALL_RMA(F, X) \
  TB_SHMEM_DISTINCT_RMA(F, X) TB_SHMEM_WORD_ALIASES(F, X) \
  TB_SHMEM_NARROW_SIGNED(F, X) TB_SHMEM_NARROW_UNSIGNED(F, X)

#define TB_SHMEM_DISTINCT_BITWISE(F, X) \
  TB_SHMEM_DISTINCT_BITWISE_AMO(F, X) TB_SHMEM_NARROW_SIGNED(F, X) \
  F(X, unsigned char, _uchar) F(X, unsigned short, _ushort)
#define TB_SHMEM_ALL_BITWISE(F, X) \
  TB_SHMEM_DISTINCT_BITWISE(F, X) TB_SHMEM_EXACT_UNSIGNED(F, X) TB_SHMEM_NARROW_UNSIGNED(F, X) \
  F(X, size_t, _size)

#define TB_SHMEM_DISTINCT_ARITHMETIC(F, X) TB_SHMEM_DISTINCT_RMA(F, X) TB_SHMEM_COMPLEX(F, X)
#define TB_SHMEM_ALL_ARITHMETIC(F, X) TB_SHMEM_ALL_RMA(F, X) TB_SHMEM_COMPLEX(F, X)

/* Those of the deprecated routines. */
#define TB_SHMEM_OLD_INTEGER(F, X) TB_SHMEM_SIGNED(F, X) F(X, short, _short)
#define TB_SHMEM_OLD_ORDERED(F, X) TB_SHMEM_OLD_INTEGER(F, X) TB_SHMEM_REAL(F, X)
#define TB_SHMEM_OLD_ARITHMETIC(F, X) TB_SHMEM_OLD_ORDERED(F, X) TB_SHMEM_COMPLEX(F, X)

/* For routines that are named by the bits of an element. These call F(X, void, , BITS, BYTES). */
#define TB_SHMEM_MEM(F, X) F(X, void, , mem, 1)
#define TB_SHMEM_WORD_BITS(F, X) F(X, void, , 32, 4) F(X, void, , 64, 8)
#define TB_SHMEM_BITS(F, X) \
  F(X, void, , 8, 1) F(X, void, , 16, 2) TB_SHMEM_WORD_BITS(F, X) F(X, void, , 128, 16)
/* clang-format on */

/* The one table of the routines that come in many types. The declarations, the C++ overloads and
 * the library's definitions are all made from it.
 *
 * A row is X(result, _name, _generic_name, element, (parameters), (arguments)). The element is a
 * type, or TB_SHMEM_BYTES(n) where only its size matters. */
#pragma once

#include "types.h"

/* clang-format off */

/* Each of these routines also has a form that takes a context first. */

#define TB_SHMEM_SIZED_TRANSFERS(X, T, N, S, B) \
  X(void, N##_put##S, _put, TB_SHMEM_BYTES(B), \
    (T* dest, const T* source, size_t nelems, int pe), (dest, source, nelems, pe)) \
  X(void, N##_get##S, _get, TB_SHMEM_BYTES(B), \
    (T* dest, const T* source, size_t nelems, int pe), (dest, source, nelems, pe)) \
  X(void, N##_put##S##_nbi, _put_nbi, TB_SHMEM_BYTES(B), \
    (T* dest, const T* source, size_t nelems, int pe), (dest, source, nelems, pe)) \
  X(void, N##_get##S##_nbi, _get_nbi, TB_SHMEM_BYTES(B), \
    (T* dest, const T* source, size_t nelems, int pe), (dest, source, nelems, pe)) \
  TB_SHMEM_PUT_SIGNAL(X, T, N##_put##S##_signal, _put_signal, B) \
  TB_SHMEM_PUT_SIGNAL(X, T, N##_put##S##_signal_nbi, _put_signal_nbi, B)
#define TB_SHMEM_PUT_SIGNAL(X, T, NAME, GENERIC, B) \
  X(void, NAME, GENERIC, TB_SHMEM_BYTES(B), \
    (T* dest, const T* source, size_t nelems, uint64_t* sig_addr, uint64_t sig_value, int sig_op, \
     int pe), \
    (dest, source, nelems, sig_addr, sig_value, sig_op, pe))
#define TB_SHMEM_SIZED_STRIDED(X, T, N, S, B) \
  X(void, N##_iput##S, _iput, TB_SHMEM_BYTES(B), \
    (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe), \
    (dest, source, dst, sst, nelems, pe)) \
  X(void, N##_iget##S, _iget, TB_SHMEM_BYTES(B), \
    (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe), \
    (dest, source, dst, sst, nelems, pe))
#define TB_SHMEM_TRANSFERS(X, T, N) \
  TB_SHMEM_SIZED_TRANSFERS(X, T, N, , sizeof(T)) \
  TB_SHMEM_SIZED_STRIDED(X, T, N, , sizeof(T)) \
  X(void, N##_p, _p, T, (T* dest, T value, int pe), (dest, value, pe)) \
  X(T, N##_g, _g, T, (const T* source, int pe), (source, pe))

#define TB_SHMEM_UPDATES(X, T, N, OP) \
  X(void, N##_atomic##OP, _atomic##OP, T, (T* dest, T value, int pe), (dest, value, pe)) \
  X(T, N##_atomic_fetch##OP, _atomic_fetch##OP, T, \
    (T* dest, T value, int pe), (dest, value, pe)) \
  X(void, N##_atomic_fetch##OP##_nbi, _atomic_fetch##OP##_nbi, T, \
    (T* fetch, T* dest, T value, int pe), (fetch, dest, value, pe))
#define TB_SHMEM_BITWISE_ATOMICS(X, T, N) \
  TB_SHMEM_UPDATES(X, T, N, _and) TB_SHMEM_UPDATES(X, T, N, _or) TB_SHMEM_UPDATES(X, T, N, _xor)
#define TB_SHMEM_ATOMICS(X, T, N) \
  TB_SHMEM_UPDATES(X, T, N, _add) \
  X(void, N##_atomic_inc, _atomic_inc, T, (T* dest, int pe), (dest, pe)) \
  X(T, N##_atomic_fetch_inc, _atomic_fetch_inc, T, (T* dest, int pe), (dest, pe)) \
  X(void, N##_atomic_fetch_inc_nbi, _atomic_fetch_inc_nbi, T, \
    (T* fetch, T* dest, int pe), (fetch, dest, pe)) \
  X(T, N##_atomic_compare_swap, _atomic_compare_swap, T, \
    (T* dest, T cond, T value, int pe), (dest, cond, value, pe)) \
  X(void, N##_atomic_compare_swap_nbi, _atomic_compare_swap_nbi, T, \
    (T* fetch, T* dest, T cond, T value, int pe), (fetch, dest, cond, value, pe))
#define TB_SHMEM_EXTENDED_ATOMICS(X, T, N) \
  X(T, N##_atomic_fetch, _atomic_fetch, T, (const T* source, int pe), (source, pe)) \
  X(void, N##_atomic_fetch_nbi, _atomic_fetch_nbi, T, \
    (T* fetch, const T* source, int pe), (fetch, source, pe)) \
  X(void, N##_atomic_set, _atomic_set, T, (T* dest, T value, int pe), (dest, value, pe)) \
  X(T, N##_atomic_swap, _atomic_swap, T, (T* dest, T value, int pe), (dest, value, pe)) \
  X(void, N##_atomic_swap_nbi, _atomic_swap_nbi, T, \
    (T* fetch, T* dest, T value, int pe), (fetch, dest, value, pe))

/* These have no such form. */

/* The standard gives the old names fewer types than the new, but programs use them on all. */
#define TB_SHMEM_OLD_ATOMICS(X, T, N) \
  X(void, N##_add, _add, T, (T* dest, T value, int pe), (dest, value, pe)) \
  X(T, N##_fadd, _fadd, T, (T* dest, T value, int pe), (dest, value, pe)) \
  X(void, N##_inc, _inc, T, (T* dest, int pe), (dest, pe)) \
  X(T, N##_finc, _finc, T, (T* dest, int pe), (dest, pe)) \
  X(T, N##_cswap, _cswap, T, (T* dest, T cond, T value, int pe), (dest, cond, value, pe))
#define TB_SHMEM_OLD_EXTENDED_ATOMICS(X, T, N) \
  X(T, N##_fetch, _fetch, T, (const T* source, int pe), (source, pe)) \
  X(void, N##_set, _set, T, (T* dest, T value, int pe), (dest, value, pe)) \
  X(T, N##_swap, _swap, T, (T* dest, T value, int pe), (dest, value, pe))

#define TB_SHMEM_SINGLE_WAITS(X, T, N) \
  X(void, N##_wait, _wait, T, (T* ivar, T cmp_value), (ivar, cmp_value)) \
  X(void, N##_wait_until, _wait_until, T, (T* ivar, int cmp, T cmp_value), (ivar, cmp, cmp_value)) \
  X(int, N##_test, _test, T, (T* ivar, int cmp, T cmp_value), (ivar, cmp, cmp_value))
#define TB_SHMEM_SET_WAITS(X, T, N, ALL, VERB, SUFFIX, VALUE) \
  X(ALL, N##VERB##_all##SUFFIX, VERB##_all##SUFFIX, T, \
    (T* ivars, size_t nelems, const int* status, int cmp, VALUE cmp_value), \
    (ivars, nelems, status, cmp, cmp_value)) \
  X(size_t, N##VERB##_any##SUFFIX, VERB##_any##SUFFIX, T, \
    (T* ivars, size_t nelems, const int* status, int cmp, VALUE cmp_value), \
    (ivars, nelems, status, cmp, cmp_value)) \
  X(size_t, N##VERB##_some##SUFFIX, VERB##_some##SUFFIX, T, \
    (T* ivars, size_t nelems, size_t* indices, const int* status, int cmp, VALUE cmp_value), \
    (ivars, nelems, indices, status, cmp, cmp_value))
#define TB_SHMEM_WAITS(X, T, N) \
  TB_SHMEM_SINGLE_WAITS(X, T, N) \
  TB_SHMEM_SET_WAITS(X, T, N, void, _wait_until, , T) \
  TB_SHMEM_SET_WAITS(X, T, N, void, _wait_until, _vector, T*) \
  TB_SHMEM_SET_WAITS(X, T, N, int, _test, , T) \
  TB_SHMEM_SET_WAITS(X, T, N, int, _test, _vector, T*)

#define TB_SHMEM_TEAM_ROW(X, T, NAME, GENERIC, ELEMENT) \
  X(int, NAME, GENERIC, ELEMENT, \
    (shmem_team_t team, T* dest, const T* source, size_t nelems), (team, dest, source, nelems))
#define TB_SHMEM_SIZED_COLLECTIVES(X, T, N, S, B) \
  TB_SHMEM_TEAM_ROW(X, T, N##_collect##S, _collect, TB_SHMEM_BYTES(B)) \
  TB_SHMEM_TEAM_ROW(X, T, N##_fcollect##S, _fcollect, TB_SHMEM_BYTES(B)) \
  TB_SHMEM_TEAM_ROW(X, T, N##_alltoall##S, _alltoall, TB_SHMEM_BYTES(B)) \
  X(int, N##_alltoalls##S, _alltoalls, TB_SHMEM_BYTES(B), \
    (shmem_team_t team, T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems), \
    (team, dest, source, dst, sst, nelems)) \
  X(int, N##_broadcast##S, _broadcast, TB_SHMEM_BYTES(B), \
    (shmem_team_t team, T* dest, const T* source, size_t nelems, int pe_root), \
    (team, dest, source, nelems, pe_root))
#define TB_SHMEM_COLLECTIVES(X, T, N) TB_SHMEM_SIZED_COLLECTIVES(X, T, N, , sizeof(T))
#define TB_SHMEM_REDUCE(X, T, N, OP) TB_SHMEM_TEAM_ROW(X, T, N##OP##_reduce, OP##_reduce, T)
#define TB_SHMEM_BITWISE_REDUCTIONS(X, T, N) \
  TB_SHMEM_REDUCE(X, T, N, _and) TB_SHMEM_REDUCE(X, T, N, _or) TB_SHMEM_REDUCE(X, T, N, _xor)
#define TB_SHMEM_ORDERED_REDUCTIONS(X, T, N) \
  TB_SHMEM_REDUCE(X, T, N, _min) TB_SHMEM_REDUCE(X, T, N, _max)
#define TB_SHMEM_ARITHMETIC_REDUCTIONS(X, T, N) \
  TB_SHMEM_REDUCE(X, T, N, _sum) TB_SHMEM_REDUCE(X, T, N, _prod)

/* The deprecated collectives on active sets. TB_SHMEM_SET stands for the set, and comes where a
 * team would. */

#define TB_SHMEM_SET_PARAMETERS int pe_start, int log_pe_stride, int pe_size
#define TB_SHMEM_SET_ROW(X, NAME, GENERIC, B) \
  X(void, NAME, GENERIC, TB_SHMEM_BYTES(B), \
    (void* dest, const void* source, size_t nelems, TB_SHMEM_SET_PARAMETERS, long* p_sync), \
    (TB_SHMEM_SET, dest, source, nelems))
#define TB_SHMEM_SET_COLLECTIVES(X, T, N, S, B) \
  TB_SHMEM_SET_ROW(X, _collect##S, _collect, B) \
  TB_SHMEM_SET_ROW(X, _fcollect##S, _fcollect, B) \
  TB_SHMEM_SET_ROW(X, _alltoall##S, _alltoall, B) \
  X(void, _alltoalls##S, _alltoalls, TB_SHMEM_BYTES(B), \
    (void* dest, const void* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, \
     TB_SHMEM_SET_PARAMETERS, long* p_sync), \
    (TB_SHMEM_SET, dest, source, dst, sst, nelems)) \
  X(void, _broadcast##S, _broadcast, TB_SHMEM_BYTES(B), \
    (void* dest, const void* source, size_t nelems, int pe_root, TB_SHMEM_SET_PARAMETERS, \
     long* p_sync), \
    (TB_SHMEM_SET, dest, source, nelems, pe_root))
#define TB_SHMEM_TO_ALL(X, T, N, OP) \
  X(void, N##OP##_to_all, OP##_reduce, T, \
    (T* dest, const T* source, int nreduce, TB_SHMEM_SET_PARAMETERS, T* p_wrk, long* p_sync), \
    (TB_SHMEM_SET, dest, source, (size_t)nreduce))
#define TB_SHMEM_BITWISE_TO_ALL(X, T, N) \
  TB_SHMEM_TO_ALL(X, T, N, _and) TB_SHMEM_TO_ALL(X, T, N, _or) TB_SHMEM_TO_ALL(X, T, N, _xor)
#define TB_SHMEM_ORDERED_TO_ALL(X, T, N) TB_SHMEM_TO_ALL(X, T, N, _min) TB_SHMEM_TO_ALL(X, T, N, _max)
#define TB_SHMEM_ARITHMETIC_TO_ALL(X, T, N) \
  TB_SHMEM_TO_ALL(X, T, N, _sum) TB_SHMEM_TO_ALL(X, T, N, _prod)

/* Each family with its types. KIND is _ALL or _DISTINCT. C is the X of those with a context. */

#define TB_SHMEM_GENERIC_ROUTINES(KIND, X, C) \
  TB_SHMEM##KIND##_RMA(TB_SHMEM_TRANSFERS, C) \
  TB_SHMEM##KIND##_AMO(TB_SHMEM_ATOMICS, C) \
  TB_SHMEM##KIND##_EXTENDED_AMO(TB_SHMEM_EXTENDED_ATOMICS, C) \
  TB_SHMEM##KIND##_BITWISE_AMO(TB_SHMEM_BITWISE_ATOMICS, C) \
  TB_SHMEM##KIND##_SYNC(TB_SHMEM_WAITS, X) \
  TB_SHMEM##KIND##_RMA(TB_SHMEM_COLLECTIVES, X) \
  TB_SHMEM##KIND##_BITWISE(TB_SHMEM_BITWISE_REDUCTIONS, X) \
  TB_SHMEM##KIND##_RMA(TB_SHMEM_ORDERED_REDUCTIONS, X) \
  TB_SHMEM##KIND##_ARITHMETIC(TB_SHMEM_ARITHMETIC_REDUCTIONS, X) \
  TB_SHMEM##KIND##_AMO(TB_SHMEM_OLD_ATOMICS, X) \
  TB_SHMEM##KIND##_EXTENDED_AMO(TB_SHMEM_OLD_EXTENDED_ATOMICS, X)

#define TB_SHMEM_TYPED_ROUTINES(X, C) \
  TB_SHMEM_GENERIC_ROUTINES(_ALL, X, C) \
  TB_SHMEM_MEM(TB_SHMEM_SIZED_TRANSFERS, C) \
  TB_SHMEM_BITS(TB_SHMEM_SIZED_TRANSFERS, C) \
  TB_SHMEM_BITS(TB_SHMEM_SIZED_STRIDED, C) \
  TB_SHMEM_MEM(TB_SHMEM_SIZED_COLLECTIVES, X) \
  TB_SHMEM_WORD_BITS(TB_SHMEM_SET_COLLECTIVES, X) \
  TB_SHMEM_OLD_INTEGER(TB_SHMEM_BITWISE_TO_ALL, X) \
  TB_SHMEM_OLD_ORDERED(TB_SHMEM_ORDERED_TO_ALL, X) \
  TB_SHMEM_OLD_ARITHMETIC(TB_SHMEM_ARITHMETIC_TO_ALL, X)

/* Deprecated functions on long, whose names later became generic. */
#define TB_SHMEM_LONG_ROUTINES(X) \
  X(void, _wait, _wait, long, (long* ivar, long cmp_value), (ivar, cmp_value)) \
  X(void, _wait_until, _wait_until, long, \
    (long* ivar, int cmp, long cmp_value), (ivar, cmp, cmp_value)) \
  X(long, _swap, _swap, long, (long* dest, long value, int pe), (dest, value, pe))

#define TB_SHMEM_UNPACK(...) __VA_ARGS__
/* clang-format on */

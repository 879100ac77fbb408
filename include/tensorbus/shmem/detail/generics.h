/* C11's type-generic names. Each is a macro, and so cannot come from the table of families. */
#pragma once

/* A call that comes to this does not compile, and the compiler's message names it. */
void shmem_has_no_routine_for_this_type(void);

/* clang-format off */
#define TB_SHMEM_FIRST(first, ...) (first)
#define TB_SHMEM_SECOND(first, second, ...) (second)
#define TB_SHMEM_ROUTINE(prefix, name, suffix) prefix##name##suffix
#define TB_SHMEM_POINTERS(T, routine) T*: routine, const T*: routine, volatile T*: routine,
#define TB_SHMEM_CASE(suffix, T, N) TB_SHMEM_POINTERS(T, TB_SHMEM_ROUTINE(shmem, N, suffix))
#define TB_SHMEM_CTX_CASE(suffix, T, N) TB_SHMEM_POINTERS(T, TB_SHMEM_ROUTINE(shmem_ctx, N, suffix))

#define TB_SHMEM_BY_FIRST(TYPES, suffix, ...) \
  _Generic(TB_SHMEM_FIRST(__VA_ARGS__, 0), TYPES(TB_SHMEM_CASE, suffix) \
           default: shmem_has_no_routine_for_this_type)(__VA_ARGS__)
#define TB_SHMEM_AFTER_TEAM(TYPES, suffix, ...) \
  _Generic(TB_SHMEM_SECOND(__VA_ARGS__, 0), TYPES(TB_SHMEM_CASE, suffix) \
           default: shmem_has_no_routine_for_this_type)(__VA_ARGS__)
#define TB_SHMEM_MAYBE_CTX(TYPES, suffix, ...) \
  _Generic(TB_SHMEM_FIRST(__VA_ARGS__, 0), TYPES(TB_SHMEM_CASE, suffix) \
           shmem_ctx_t: _Generic(TB_SHMEM_SECOND(__VA_ARGS__, 0), TYPES(TB_SHMEM_CTX_CASE, suffix) \
                                 default: shmem_has_no_routine_for_this_type), \
           default: shmem_has_no_routine_for_this_type)(__VA_ARGS__)

#define shmem_sync(...) \
  _Generic(TB_SHMEM_FIRST(__VA_ARGS__, 0), shmem_team_t: shmem_team_sync, \
           default: shmem_sync)(__VA_ARGS__)

#define shmem_put(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _put, __VA_ARGS__)
#define shmem_get(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _get, __VA_ARGS__)
#define shmem_put_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _get_nbi, __VA_ARGS__)
#define shmem_put_signal(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _put_signal_nbi, __VA_ARGS__)
#define shmem_iput(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _iput, __VA_ARGS__)
#define shmem_iget(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _iget, __VA_ARGS__)
#define shmem_p(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _p, __VA_ARGS__)
#define shmem_g(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_RMA, _g, __VA_ARGS__)

#define shmem_atomic_add(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_AMO, _atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_AMO, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_AMO, _atomic_fetch_add_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_AMO, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_AMO, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_AMO, _atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_AMO, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_AMO, _atomic_compare_swap_nbi, __VA_ARGS__)

#define shmem_atomic_fetch(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_EXTENDED_AMO, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_EXTENDED_AMO, _atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_set(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_EXTENDED_AMO, _atomic_set, __VA_ARGS__)
#define shmem_atomic_swap(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_EXTENDED_AMO, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_EXTENDED_AMO, _atomic_swap_nbi, __VA_ARGS__)

#define shmem_atomic_and(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_or(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_xor(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) TB_SHMEM_MAYBE_CTX(TB_SHMEM_DISTINCT_BITWISE_AMO, _atomic_fetch_xor_nbi, __VA_ARGS__)

#define shmem_wait(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _wait, __VA_ARGS__)
#define shmem_wait_until(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _wait_until, __VA_ARGS__)
#define shmem_test(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _test, __VA_ARGS__)
#define shmem_wait_until_all(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _wait_until_all, __VA_ARGS__)
#define shmem_wait_until_any(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _wait_until_any, __VA_ARGS__)
#define shmem_wait_until_some(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _wait_until_some, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _wait_until_some_vector, __VA_ARGS__)
#define shmem_test_all(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _test_all, __VA_ARGS__)
#define shmem_test_any(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _test_any, __VA_ARGS__)
#define shmem_test_some(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _test_some, __VA_ARGS__)
#define shmem_test_all_vector(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _test_all_vector, __VA_ARGS__)
#define shmem_test_any_vector(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _test_any_vector, __VA_ARGS__)
#define shmem_test_some_vector(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_SYNC, _test_some_vector, __VA_ARGS__)

#define shmem_broadcast(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_RMA, _broadcast, __VA_ARGS__)
#define shmem_collect(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_RMA, _collect, __VA_ARGS__)
#define shmem_fcollect(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_RMA, _fcollect, __VA_ARGS__)
#define shmem_alltoall(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_RMA, _alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_RMA, _alltoalls, __VA_ARGS__)
#define shmem_min_reduce(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_RMA, _min_reduce, __VA_ARGS__)
#define shmem_max_reduce(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_RMA, _max_reduce, __VA_ARGS__)
#define shmem_and_reduce(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_BITWISE, _and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_BITWISE, _or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_BITWISE, _xor_reduce, __VA_ARGS__)
#define shmem_sum_reduce(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_ARITHMETIC, _sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) TB_SHMEM_AFTER_TEAM(TB_SHMEM_DISTINCT_ARITHMETIC, _prod_reduce, __VA_ARGS__)

#define shmem_add(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_AMO, _add, __VA_ARGS__)
#define shmem_fadd(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_AMO, _fadd, __VA_ARGS__)
#define shmem_inc(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_AMO, _inc, __VA_ARGS__)
#define shmem_finc(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_AMO, _finc, __VA_ARGS__)
#define shmem_cswap(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_AMO, _cswap, __VA_ARGS__)
#define shmem_fetch(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_EXTENDED_AMO, _fetch, __VA_ARGS__)
#define shmem_set(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_EXTENDED_AMO, _set, __VA_ARGS__)
#define shmem_swap(...) TB_SHMEM_BY_FIRST(TB_SHMEM_DISTINCT_EXTENDED_AMO, _swap, __VA_ARGS__)
/* clang-format on */

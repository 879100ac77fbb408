/* The type-generic names, for C++. */
#pragma once

#define TB_SHMEM_OVERLOAD(result, name, generic, element, parameters, arguments) \
  inline result shmem##generic parameters { return shmem##name arguments; }
#define TB_SHMEM_OVERLOAD_WITH_CONTEXT(result, name, generic, element, parameters, arguments) \
  TB_SHMEM_OVERLOAD(result, name, generic, element, parameters, arguments)                    \
  inline result shmem##generic(shmem_ctx_t ctx, TB_SHMEM_UNPACK parameters) {                 \
    return shmem_ctx##name(ctx, TB_SHMEM_UNPACK arguments);                                   \
  }

/* Before 1.4, flags and locks were volatile. */
#define TB_SHMEM_VOLATILE_WAITS(unused, T, N)                                 \
  inline void shmem##N##_wait(volatile T* ivar, T cmp_value) {                \
    shmem##N##_wait(const_cast<T*>(ivar), cmp_value);                         \
  }                                                                           \
  inline void shmem##N##_wait_until(volatile T* ivar, int cmp, T cmp_value) { \
    shmem##N##_wait_until(const_cast<T*>(ivar), cmp, cmp_value);              \
  }

/* A program may include shmem.h within extern "C". */
extern "C++" {
TB_SHMEM_GENERIC_ROUTINES(_DISTINCT, TB_SHMEM_OVERLOAD, TB_SHMEM_OVERLOAD_WITH_CONTEXT)
TB_SHMEM_OLD_INTEGER(TB_SHMEM_VOLATILE_WAITS, )
TB_SHMEM_VOLATILE_WAITS(, long, )
inline void shmem_set_lock(volatile long* lock) { shmem_set_lock(const_cast<long*>(lock)); }
inline int shmem_test_lock(volatile long* lock) { return shmem_test_lock(const_cast<long*>(lock)); }
inline void shmem_clear_lock(volatile long* lock) { shmem_clear_lock(const_cast<long*>(lock)); }
inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }
}

#undef TB_SHMEM_VOLATILE_WAITS
#undef TB_SHMEM_OVERLOAD
#undef TB_SHMEM_OVERLOAD_WITH_CONTEXT

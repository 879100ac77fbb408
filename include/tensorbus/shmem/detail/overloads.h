/* The type-generic names, for C++. */
#pragma once

#define TB_SHMEM_OVERLOAD(result, name, generic, element, parameters, arguments) \
  inline result shmem##generic parameters { return shmem##name arguments; }
#define TB_SHMEM_OVERLOAD_WITH_CONTEXT(result, name, generic, element, parameters, arguments) \
  TB_SHMEM_OVERLOAD(result, name, generic, element, parameters, arguments)                    \
  inline result shmem##generic(shmem_ctx_t ctx, TB_SHMEM_UNPACK parameters) {                 \
    return shmem_ctx##name(ctx, TB_SHMEM_UNPACK arguments);                                   \
  }

/* A program may include shmem.h within extern "C". */
extern "C++" {
TB_SHMEM_GENERIC_ROUTINES(_DISTINCT, TB_SHMEM_OVERLOAD, TB_SHMEM_OVERLOAD_WITH_CONTEXT)
inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }
}

#undef TB_SHMEM_OVERLOAD
#undef TB_SHMEM_OVERLOAD_WITH_CONTEXT

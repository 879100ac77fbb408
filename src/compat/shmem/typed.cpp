// Defines every row of the table of families.
#include "compat/shmem/typed.hpp"

#include "compat/shmem/define.hpp"

#define TB_SHMEM_BYTES(size) Bytes<size>
#define TB_SHMEM_SET (ActiveSet{pe_start, log_pe_stride, pe_size, p_sync})

#define TB_SHMEM_BODY(result, name, generic, element, context, arguments)                 \
  {                                                                                       \
    return static_cast<result>(Typed<element>{{{#name, context}}}.on##generic arguments); \
  }
#define TB_SHMEM_ROW(result, name, generic, element, parameters, arguments) \
  TB_SHMEM_DEFINE(result, shmem##name, parameters)                          \
  TB_SHMEM_BODY(result, shmem##name, generic, element, SHMEM_CTX_DEFAULT, arguments)
#define TB_SHMEM_ROW_WITH_CONTEXT(result, name, generic, element, parameters, arguments)  \
  TB_SHMEM_ROW(result, name, generic, element, parameters, arguments)                     \
  TB_SHMEM_DEFINE(result, shmem_ctx##name, (shmem_ctx_t ctx, TB_SHMEM_UNPACK parameters)) \
  TB_SHMEM_BODY(result, shmem_ctx##name, generic, element, ctx, arguments)

// No reduction needs its pWrk.
#pragma GCC diagnostic ignored "-Wunused-parameter"

namespace tensorbus::shmem {

TB_SHMEM_TYPED_ROUTINES(TB_SHMEM_ROW, TB_SHMEM_ROW_WITH_CONTEXT)
TB_SHMEM_LONG_ROUTINES(TB_SHMEM_ROW)

}  // namespace tensorbus::shmem

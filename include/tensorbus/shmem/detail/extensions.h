/* The routines of shmemx.h. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* One process makes it, and sends its bytes to the others by any means. */
typedef struct {
  unsigned char bytes[128];
} shmemx_uniqueid_t;

void shmemx_get_uniqueid(shmemx_uniqueid_t* id);
/* Stands for shmem_init_thread, with no launcher. The level that is asked for is provided. */
void shmemx_init_uniqueid(const shmemx_uniqueid_t* id, int pe, int npes, int thread_level);

/* Collective, with one length on every PE. It makes a buffer in the host's memory symmetric, and
 * returns the address to use for it. The buffer is a shared mapping of the descriptor, or with -1
 * is from tensorbus::empty. Both stay the caller's. */
void* shmemx_buffer_register_symmetric(void* buffer, size_t bytes, int descriptor);
/* Collective. Afterwards no PE uses the buffer. */
void shmemx_buffer_unregister_symmetric(void* alias);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

/* A program from before shmem_init, with a profiler's routine in place of the library's. */
#include <mpp/pshmem.h>
#include <mpp/shmem.h>

#include "check.h"

static int barriers;

void shmem_barrier_all(void) {
  ++barriers;
  pshmem_barrier_all();
}

int main(void) {
  start_pes(0);
  start_pes(0);
  long* flag = shmalloc(sizeof *flag);
  *flag = _SHMEM_SYNC_VALUE;
  shmem_pcontrol(1, "start");
  shmem_barrier_all();
  CHECK((shmem_swap)(flag, _my_pe() + 1, (_my_pe() + 1) % _num_pes()) == 0);
  (shmem_wait)(flag, 0);
  (shmem_wait_until)(flag, _SHMEM_CMP_EQ, PREVIOUS + 1);
  shfree(shrealloc(flag, 64));
  CHECK(barriers == 1);
  return 0;
}

/* Standard OpenSHMEM: each PE sends its number to the next, and all add up what they got.
 *
 *   tensorbus cc ring.c -o ring
 *   tensorbus run -n 4 ./ring */
#include <shmem.h>
#include <stdio.h>

static long received = -1;
static long total;

int main(void) {
  shmem_init();
  const long me = shmem_my_pe();
  const int pes = shmem_n_pes();
  shmem_p(&received, me, (shmem_my_pe() + 1) % pes);
  shmem_wait_until(&received, SHMEM_CMP_GE, 0L);
  shmem_sum_reduce(SHMEM_TEAM_WORLD, &total, &received, 1);
  if (me == 0) printf("PE 0 got %ld, and %d PEs got %ld in all\n", received, pes, total);
  shmem_finalize();
  return 0;
}

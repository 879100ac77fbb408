/* Locks, and threads that use the library at once. */
#include <pthread.h>

#include "check.h"

#define THREADS 3
#define ROUNDS 100

static long tickets;
static long p_syncs[THREADS][SHMEM_SYNC_SIZE];
static int work[THREADS][SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static int sums[THREADS];
static int numbers[THREADS];

static void exclude_each_other(void) {
  static long lock;
  static long count;
  if (ME == 0) CHECK(shmem_test_lock(&lock) == 0);
  shmem_barrier_all();
  if (ME != 0) CHECK(shmem_test_lock(&lock) == 1);
  shmem_barrier_all();
  if (ME == 0) shmem_clear_lock(&lock);
  for (int round = 0; round < 10 * ROUNDS; ++round) {
    if (round % 2 == 0 || shmem_test_lock(&lock) != 0) shmem_set_lock(&lock);
    shmem_p(&count, shmem_g(&count, PES - 1) + 1, PES - 1);
    shmem_clear_lock(&lock);
  }
  shmem_barrier_all();
  CHECK(shmem_g(&count, PES - 1) == 10L * ROUNDS * PES && lock == 0);
}

/* Each thread reduces over all the PEs, with a pSync of its own. */
static void* run_thread(void* number) {
  const int thread = *(int*)number;
  shmem_ctx_t context = SHMEM_CTX_INVALID;
  CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
  for (int round = 0; round < ROUNDS; ++round) {
    shmem_atomic_inc(context, &tickets, 0);
    sums[thread] = thread + round;
    shmem_int_sum_to_all(sums + thread, sums + thread, 1, 0, 0, PES, work[thread], p_syncs[thread]);
    CHECK(sums[thread] == (thread + round) * PES);
  }
  shmem_ctx_destroy(context);
  return NULL;
}

int main(void) {
  int provided = -1;
  pthread_t threads[THREADS];
  if (shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) != 0) return 2;
  CHECK(provided == SHMEM_THREAD_MULTIPLE);
  exclude_each_other();
  for (int index = 0; index < THREADS; ++index) {
    numbers[index] = index;
    CHECK(pthread_create(threads + index, NULL, run_thread, numbers + index) == 0);
  }
  for (int round = 0; round < ROUNDS; ++round) shmem_free(shmem_malloc(100));
  for (int index = 0; index < THREADS; ++index) pthread_join(threads[index], NULL);
  shmem_barrier_all();
  CHECK(shmem_g(&tickets, 0) == (long)THREADS * ROUNDS * PES);
  shmem_finalize();
  return 0;
}

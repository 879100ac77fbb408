/* Standard OpenSHMEM, for any implementation, on two PEs. PE 0 prints each case's name and its
 * seconds for one call. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CALLS 50000
#define WORDS 512

static long variables[WORDS];
static long values[WORDS];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void report(const char* name, const char* memory, double start, int is_right) {
  const double seconds = (now() - start) / CALLS;
  if (!is_right) {
    fprintf(stderr, "%s gave wrong bytes\n", name);
    shmem_global_exit(1);
  }
  if (shmem_my_pe() == 0) printf("%s%s=%g\n", name, memory, seconds);
}

static void measure(long* words, const char* memory) {
  long expected = 0;
  for (int call = 0; call < CALLS; ++call) expected += values[call % WORDS];

  double start = now();
  for (int call = 0; call < CALLS; ++call) {
    shmem_long_p(words + call % WORDS, values[call % WORDS], 1);
    shmem_quiet();
  }
  report("put and quiet", memory, start, shmem_long_g(words + 1, 1) == values[1]);

  start = now();
  for (int call = 0; call < CALLS; ++call) {
    shmem_long_put(words + call % WORDS, values + call % WORDS, 1, 1);
  }
  shmem_quiet();
  report("put", memory, start, shmem_long_g(words + WORDS - 1, 1) == values[WORDS - 1]);

  start = now();
  for (int call = 0; call < CALLS; ++call) {
    shmem_putmem(words + call % WORDS, values + call % WORDS, sizeof(long), 1);
  }
  shmem_quiet();
  report("putmem", memory, start, shmem_long_g(words + 2, 1) == values[2]);

  long sum = 0;
  start = now();
  for (int call = 0; call < CALLS; ++call) sum += shmem_long_g(words + call % WORDS, 1);
  report("get", memory, start, sum == expected);

  long last = 0;
  start = now();
  for (int call = 0; call < CALLS; ++call) {
    last = shmem_long_atomic_fetch_add(words, values[call % WORDS], 1);
  }
  report("fetch-add", memory, start, last + values[(CALLS - 1) % WORDS] == values[0] + expected);
}

int main(void) {
  shmem_init();
  srand48(time(NULL));
  for (int index = 0; index < WORDS; ++index) values[index] = lrand48();
  long* heap = shmem_malloc(sizeof variables);
  if (shmem_my_pe() == 0) {
    measure(heap, " in the heap");
    measure(variables, " in a static");
  }
  shmem_barrier_all();
  const double start = now();
  for (int call = 0; call < CALLS; ++call) shmem_barrier_all();
  report("barrier", "", start, 1);
  shmem_finalize();
  return 0;
}

/* The ways in which a job can end. The last PE does what the first argument names, and the others
 * wait as the second says. test_shmem.py looks at the output. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

static long word;
static long lock;
static long p_sync[SHMEM_SYNC_SIZE];
static const long constant = 1;
static const char* chosen;

static int is(const char* name) { return strcmp(chosen, name) == 0; }

static void say_goodbye(void) {
  shmem_finalize();
  puts("handler");
}

static void misuse(long* block, long* freed, shmem_team_t destroyed) {
  long own[9] = {0};
  if (is("stack")) shmem_long_p(own, 1, 0);
  if (is("overrun")) shmem_long_put(block + 120, own, 9, 0);
  if (is("strided_overrun")) shmem_long_iget(own, block + 120, 1, 4, 3, 0);
  if (is("huge")) shmem_long_get(own, block, SIZE_MAX, 0);
  if (is("freed")) shmem_long_atomic_inc(freed, 0);
  if (is("constant")) shmem_long_p((long*)&constant, 1, 0);
  if (is("misaligned")) shmem_int_atomic_set((int*)((char*)block + 2), 1, 0);
  if (is("null")) shmem_putmem(block, NULL, 1, 0);
  if (is("fetch")) shmem_long_atomic_fetch_nbi(NULL, &word, 0);
  if (is("pe")) shmem_long_g(&word, PES);
  if (is("context")) shmem_ctx_long_g(SHMEM_CTX_INVALID, &word, 0);
  if (is("team")) shmem_team_sync(destroyed);
  if (is("free")) shmem_free(block + 1);
  if (is("comparison")) shmem_long_wait_until(&word, 17, 0);
  if (is("signal")) shmem_putmem_signal(block, own, 1, (uint64_t*)&word, 1, 5, 0);
  if (is("unlock")) shmem_clear_lock(&word);
  if (is("set")) shmem_barrier(0, 0, PES - 1, p_sync);
  if (is("reduce")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, own, block, 1);
}

static void end(void) {
  if (is("kill")) raise(SIGKILL);
  if (is("exit")) exit(0);
  if (is("finalize")) shmem_finalize();
  if (is("larger")) shmem_malloc(2000);
  if (is("global_exit")) {
    atexit(say_goodbye);
    shmem_global_exit(7);
  }
  if (is("global_success")) shmem_global_exit(0);
}

static void wait_for_ever(void) {
  if (is("barrier")) shmem_barrier_all();
  if (is("team")) shmem_team_sync(SHMEM_TEAM_SHARED);
  if (is("flag")) shmem_long_wait_until(&word, SHMEM_CMP_NE, 0);
  if (is("lock")) shmem_set_lock(&lock);
  if (is("malloc")) shmem_malloc(8);
  if (is("active_set") && ME > 0) shmem_barrier(1, 0, PES - 1, p_sync);
  if (is("used_set") && ME > 0) shmem_barrier(PES - 2, 0, 2, p_sync);
  for (;;) pause();
}

int main(int count, char** arguments) {
  if (count != 3) return 2;
  chosen = arguments[1];
  if (is("uninitialised")) shmem_barrier_all();
  shmem_init();
  shmem_team_t team = SHMEM_TEAM_INVALID;
  shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, PES, NULL, 0, &team);
  shmem_team_destroy(team);
  long* block = shmem_calloc(8, sizeof *block);
  long* freed = shmem_malloc(8);
  if (strcmp(arguments[2], "used_set") == 0 && ME > 0) shmem_barrier(PES - 2, 0, 2, p_sync);
  if (ME == PES - 1) shmem_set_lock(&lock);
  printf("buffered %d\n", ME);
  shmem_free(freed);
  if (ME == PES - 1) {
    misuse(block, freed, team);
    end();
    return 3;
  }
  chosen = arguments[2];
  wait_for_ever();
}

/* The heap, the program's own variables, registered buffers, and initialising again. */
#define _GNU_SOURCE
#include <shmemx.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define LARGE (32 << 20)
#define PAGE 65536

int initialised = 41;
static int set_before_init;
static char large[LARGE];
static const int constants[3] = {5, 6, 7};

static void reach_variables(void) {
  CHECK(shmem_g(&initialised, NEXT) == 41 && shmem_g(&set_before_init, NEXT) == 42);
  CHECK(shmem_g(large + LARGE / 2, NEXT) == 43 && shmem_g(constants + 2, NEXT) == 7);
  shmem_p(large + LARGE - 1, (char)(ME + 1), NEXT);
  shmem_barrier_all();
  CHECK(large[LARGE - 1] == PREVIOUS + 1 && shmem_ptr(large, ME) == large);
  const char* direct = shmem_ptr(large + LARGE - 1, NEXT);
  CHECK(IS_LOCAL(NEXT) ? *direct == ME + 1 : direct == NULL);
  int on_the_stack = 0;
  CHECK(shmem_ptr(&on_the_stack, NEXT) == NULL && !shmem_addr_accessible(&on_the_stack, NEXT));
  CHECK(shmem_addr_accessible(large, NEXT) && !shmem_addr_accessible(large, PES));
  CHECK(shmem_pe_accessible(NEXT) && !shmem_pe_accessible(PES) && !shmem_pe_accessible(-1));
}

static void keep_untouched_variables_out_of_memory(void) {
  unsigned char resident[PAGE / 4096];
  char* untouched = large + LARGE / 4 - (uintptr_t)large % PAGE;
  CHECK(mincore(untouched, PAGE, resident) == 0 && (resident[0] & 1) == 0);
}

static void give_a_child_its_own_variables(void) {
  int parent_has_written[2];
  char byte = 0;
  CHECK(pipe(parent_has_written) == 0);
  shmem_barrier_all();
  const pid_t child = fork();
  if (child == 0) {
    int is_initialised = 1;
    shmem_query_initialized(&is_initialised);
    const int heard = read(parent_has_written[0], &byte, 1) == 1;
    const int kept = set_before_init == 42 && large[LARGE / 2] == 43 && large[LARGE / 3] == 0;
    initialised = 0;
    _exit(heard && kept && !is_initialised ? 0 : 1);
  }
  set_before_init = 0;
  large[LARGE / 3] = 1;
  int status = -1;
  CHECK(write(parent_has_written[1], &byte, 1) == 1 && waitpid(child, &status, 0) == child);
  shmem_barrier_all();
  CHECK(status == 0 && initialised == 41 && shmem_g(large + LARGE / 3, NEXT) == 1);
}

static void allocate(void) {
  long* dirty = shmem_malloc(800);
  memset(dirty, 0xFF, 800);
  shmem_free(dirty);
  long* zeros = shmem_calloc(100, sizeof *zeros);
  for (int index = 0; index < 100; ++index) CHECK(shmem_g(zeros + index, NEXT) == 0);
  shmem_p(zeros + 99, ME + 1L, NEXT);
  CHECK(shmem_realloc(zeros, SIZE_MAX) == NULL && shmem_calloc(SIZE_MAX / 2, 4) == NULL);
  long* grown = shmem_realloc(zeros, 3 << 20);
  CHECK(grown[99] == PREVIOUS + 1 && shmem_g(grown + 99, NEXT) == ME + 1);
  CHECK(shmem_realloc(grown, 0) == NULL && !shmem_addr_accessible(grown, NEXT));
  void* aligned = shmem_align(1 << 20, 1);
  CHECK(aligned != NULL && (uintptr_t)aligned % (1 << 20) == 0 && shmem_malloc(0) == NULL);
  shmem_free(aligned);
  shmem_free(NULL);
}

static void bear_a_small_overrun(void) {
  long* gathered = shmem_calloc(10, sizeof(long));
  long* own = shmem_calloc(10, sizeof(long));
  own[9] = ME + 1;
  shmem_collect(SHMEM_TEAM_WORLD, gathered, own, 10);
  CHECK(gathered[10 * PES - 1] == PES && own[9] == ME + 1);
}

/* More of them than a thread remembers. */
static void use_many_blocks_in_turn(void) {
  int* blocks[40];
  for (int index = 0; index < 40; ++index) blocks[index] = shmem_calloc(1, sizeof(int));
  for (int turn = 0; turn < 400; ++turn) shmem_atomic_add(blocks[turn % 40], turn, NEXT);
  shmem_barrier_all();
  for (int index = 0; index < 40; ++index) {
    CHECK(*blocks[index] == 1800 + 10 * index);
    shmem_free(blocks[index]);
  }
}

static void register_a_mapping(void) {
  const int file = memfd_create("buffer", 0);
  CHECK(ftruncate(file, PAGE) == 0);
  long* buffer = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  long* alias = shmemx_buffer_register_symmetric(buffer + 3, 80, file);
  shmem_p(alias + 9, ME + 1L, NEXT);
  shmemx_buffer_unregister_symmetric(alias);
  CHECK(buffer[12] == PREVIOUS + 1 && !shmem_addr_accessible(alias, NEXT));
}

static void initialise_again_by_unique_id(void) {
  static shmemx_uniqueid_t id;
  const int pe = ME;
  const int pes = PES;
  int state = 0;
  if (pe == 0) shmemx_get_uniqueid(&id);
  shmem_init();
  shmem_finalize();
  shmem_broadcastmem(SHMEM_TEAM_WORLD, &id, &id, sizeof id, 0);
  shmem_finalize();
  shmem_query_initialized(&state);
  if (state != 0) exit(2);
  shmemx_init_uniqueid(&id, pes - 1 - pe, pes, SHMEM_THREAD_FUNNELED);
  shmem_query_thread(&state);
  shmem_p(&initialised, ME, NEXT);
  shmem_barrier_all();
  CHECK(ME == pes - 1 - pe && state == SHMEM_THREAD_FUNNELED && initialised == PREVIOUS);
}

int main(void) {
  set_before_init = 42;
  large[LARGE / 2] = 43;
  shmem_init();
  reach_variables();
  give_a_child_its_own_variables();
  keep_untouched_variables_out_of_memory();
  allocate();
  bear_a_small_overrun();
  use_many_blocks_in_turn();
  register_a_mapping();
  initialise_again_by_unique_id();
  shmem_finalize();
  return 0;
}

/* Teams, and the collectives on them and on active sets. */
#include <complex.h>

#include "check.h"

#define LONG_REDUCTION 5000

static long source[4 * MOST_PES];
static long dest[8 * MOST_PES];
static long p_sync[SHMEM_SYNC_SIZE];

/* The team's PE `index` is the world's start + index * stride. */
typedef struct {
  shmem_team_t team;
  int start, stride, size, own;
} members;

static long value(members set, int index, int place) {
  return (set.start + index * set.stride) * 100L + place;
}

static void refill(members set) {
  shmem_team_sync(set.team);
  for (int place = 0; place < 4 * MOST_PES; ++place) source[place] = value(set, set.own, place);
  memset(dest, -1, sizeof dest);
  shmem_sync(set.team);
}

/* Runs the call on the team, or else on the active set of the same PEs. */
#define EITHER(name, ...)                                             \
  (refill(set), on_team                                               \
                    ? CHECK(shmem_##name(set.team, __VA_ARGS__) == 0) \
                    : shmem_##name##64(__VA_ARGS__, set.start, set.stride / 2, set.size, p_sync))

static void move_data(members set, int on_team) {
  const int root = set.size - 1;
  EITHER(broadcast, dest, source, 2, root);
  CHECK(dest[1] == (!on_team && set.own == root ? -1 : value(set, root, 1)) && dest[2] == -1);
  EITHER(fcollect, dest, source, 2);
  for (int at = 0; at < 2 * set.size; ++at) CHECK(dest[at] == value(set, at / 2, at % 2));
  EITHER(collect, dest, source, (size_t)set.own);
  int next = 0;
  for (int pe = 0; pe < set.size; ++pe) {
    for (int place = 0; place < pe; ++place) CHECK(dest[next++] == value(set, pe, place));
  }
  CHECK(dest[next] == -1);
  EITHER(alltoall, dest, source, 2);
  for (int at = 0; at < 2 * set.size; ++at) {
    CHECK(dest[at] == value(set, at / 2, 2 * set.own + at % 2));
  }
  EITHER(alltoalls, dest, source, 3, 2, 2);
  for (int at = 0; at < 6 * set.size; ++at) {
    CHECK(dest[at] == (at % 3 != 0 ? -1 : value(set, at / 6, 4 * set.own + at / 3 % 2 * 2)));
  }
}

static void reduce_on_active_set(members set) {
  static long work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
  refill(set);
  shmem_long_sum_to_all(dest, source, 2, set.start, set.stride / 2, set.size, work, p_sync);
  long sum = 0;
  for (int pe = 0; pe < set.size; ++pe) sum += value(set, pe, 1);
  CHECK(dest[1] == sum && dest[2] == -1);
  shmem_barrier(set.start, set.stride / 2, set.size, p_sync);
  shmem_sync(set.start, set.stride / 2, set.size, p_sync);
}

static void use_team(int start, int stride, int size) {
  members set = {SHMEM_TEAM_WORLD, start, stride, size, -1};
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, start, stride, size, NULL, 0, &set.team) == 0);
  for (int index = 0; index < size; ++index) {
    if (start + index * stride == ME) set.own = index;
  }
  CHECK(shmem_team_my_pe(set.team) == set.own);
  if (set.own < 0) return;
  CHECK(shmem_team_n_pes(set.team) == size);
  CHECK(shmem_team_translate_pe(set.team, 0, SHMEM_TEAM_WORLD) == start);
  move_data(set, 1);
  if (stride > 0) {
    move_data(set, 0);
    reduce_on_active_set(set);
  }
  shmem_ctx_t context = SHMEM_CTX_INVALID;
  shmem_team_t its_team = SHMEM_TEAM_INVALID;
  CHECK(shmem_team_create_ctx(set.team, 0, &context) == 0);
  CHECK(shmem_ctx_get_team(context, &its_team) == 0 && its_team == set.team);
  refill(set);
  CHECK(shmem_g(context, source + 1, size - 1) == value(set, size - 1, 1));
  const long* direct = shmem_team_ptr(set.team, source + 2, 0);
  CHECK(IS_LOCAL(start) ? *direct == value(set, 0, 2) : direct == NULL);
  shmem_team_sync(set.team);
  shmem_team_destroy(set.team);
}

#define REDUCE(T, op, operand, fold)                                     \
  {                                                                      \
    static T own;                                                        \
    static T result;                                                     \
    T a = 0;                                                             \
    for (int pe = 0; pe < PES; ++pe) {                                   \
      const T b = (T)(operand);                                          \
      a = pe == 0 ? b : (T)(fold);                                       \
      if (pe == ME) own = b;                                             \
    }                                                                    \
    CHECK(shmem_##op##_reduce(SHMEM_TEAM_WORLD, &result, &own, 1) == 0); \
    CHECK(result == a);                                                  \
  }
#define ARITHMETIC(T, x) REDUCE(T, sum, x, a + b) REDUCE(T, prod, x, a* b)
#define ORDERED(T)                      \
  ARITHMETIC(T, 3 - 2 * (pe % 3))       \
  REDUCE(T, min, 1 - pe, a < b ? a : b) \
  REDUCE(T, max, pe - 1, a > b ? a : b)
#define BITWISE(T)                 \
  ORDERED(T)                       \
  REDUCE(T, and, 0x33 + pe, a & b) \
  REDUCE(T, or, 0x21 + pe, a | b)  \
  REDUCE(T, xor, 0x15 * pe + 7, a ^ b)

static void reduce_each_type(void) {
  BITWISE(int8_t) BITWISE(int16_t) BITWISE(int32_t) BITWISE(int64_t);
  BITWISE(uint8_t) BITWISE(uint32_t) BITWISE(uint64_t) BITWISE(unsigned long long);
  ORDERED(char) ORDERED(long long) ORDERED(float) ORDERED(double) ORDERED(long double);
  ARITHMETIC(float _Complex, (float)pe + 2 * I) ARITHMETIC(double _Complex, 1 - (double)pe * I);
}

/* It takes several pieces, and needs more precision than a double has. */
static void reduce_long_doubles_in_place(void) {
  long double* terms = shmem_malloc(LONG_REDUCTION * sizeof *terms);
  for (int index = 0; index < LONG_REDUCTION; ++index) terms[index] = 0x1p58L + index + ME;
  shmem_sum_reduce(SHMEM_TEAM_WORLD, terms, terms, LONG_REDUCTION);
  const int of_ranks = PES * (PES - 1) / 2;
  for (int index = 0; index < LONG_REDUCTION; ++index) {
    CHECK(terms[index] == (0x1p58L + index) * PES + of_ranks);
  }
  shmem_free(terms);
}

static void split_in_two_dimensions(void) {
  shmem_team_t row = SHMEM_TEAM_INVALID;
  shmem_team_t column = SHMEM_TEAM_INVALID;
  shmem_team_config_t config = {7};
  CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, &config, 0,
                            &column) == 0);
  CHECK(shmem_team_my_pe(row) == ME % 2 && shmem_team_my_pe(column) == ME / 2);
  CHECK(shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0);
  CHECK(config.num_contexts == 0);
  CHECK(shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0);
  CHECK(config.num_contexts == 7);
}

static void refuse_what_the_standard_lets_fail(void) {
  shmem_team_t team = SHMEM_TEAM_WORLD;
  shmem_ctx_t context = SHMEM_CTX_DEFAULT;
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, PES, NULL, 0, &team) != 0);
  CHECK(team == SHMEM_TEAM_INVALID && shmem_team_n_pes(team) == -1);
  CHECK(shmem_team_split_strided(team, 0, 1, 1, NULL, 0, &team) != 0);
  CHECK(shmem_team_create_ctx(team, 0, &context) != 0 && context == SHMEM_CTX_INVALID);
  CHECK(shmem_ctx_get_team(context, &team) != 0 && shmem_team_ptr(team, source, 0) == NULL);
  CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, PES, SHMEM_TEAM_WORLD) == -1);
  shmem_team_destroy(team);
  shmem_ctx_destroy(context);
}

int main(void) {
  shmem_init();
  use_team(0, 1, PES);
  use_team(1, 1, PES - 1);
  use_team(0, 2, (PES + 1) / 2);
  use_team(PES - 1, -1, PES);
  reduce_each_type();
  reduce_long_doubles_in_place();
  split_in_two_dimensions();
  refuse_what_the_standard_lets_fail();
  CHECK(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, NULL, NULL, 0) == 0);
  CHECK(shmem_broadcastmem(SHMEM_TEAM_SHARED, NULL, NULL, 0, 0) == 0);
  shmem_finalize();
  return 0;
}

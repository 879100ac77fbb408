/* Puts, gets, atomics and waits in each type. It is also compiled as C++, for the overloads. */
#include "check.h"

/* The values fit every type, and differ by PE and by place. */
#define VALUE(T, pe, index) ((T)((pe) * 11 + (index) + 1))

#define TRANSFERS(T)                                                                         \
  {                                                                                          \
    static T remote[12];                                                                     \
    static uint64_t flag;                                                                    \
    T own[12];                                                                               \
    T back[12] = {0};                                                                        \
    for (int index = 0; index < 12; ++index) own[index] = VALUE(T, ME, index % 10);          \
    shmem_put(remote, own, 2, NEXT);                                                         \
    shmem_put_nbi(context, remote + 2, own + 2, 2, NEXT);                                    \
    shmem_p(remote + 4, own[4], NEXT);                                                       \
    shmem_iput(remote + 5, own, 2, 3, 2, NEXT);                                              \
    shmem_ctx_quiet(context);                                                                \
    shmem_fence();                                                                           \
    shmem_put_signal(remote + 8, own + 8, 1, &flag, 5, SHMEM_SIGNAL_SET, NEXT);              \
    shmem_put_signal_nbi(context, remote + 9, own + 9, 1, &flag, 2, SHMEM_SIGNAL_ADD, NEXT); \
    CHECK(shmem_signal_wait_until(&flag, SHMEM_CMP_GT, 5) == 7);                             \
    CHECK(shmem_signal_fetch(&flag) == 7);                                                   \
    const int from[12] = {0, 1, 2, 3, 4, 0, -1, 3, 8, 9, -1, -1};                            \
    for (int index = 0; index < 12; ++index) {                                               \
      CHECK(remote[index] == (from[index] < 0 ? (T)0 : VALUE(T, PREVIOUS, from[index])));    \
    }                                                                                        \
    shmem_get(back, remote, 2, NEXT);                                                        \
    shmem_get_nbi(context, back + 2, remote + 2, 1, NEXT);                                   \
    shmem_iget(back + 3, remote + 3, 3, 5, 2, NEXT);                                         \
    shmem_ctx_quiet(context);                                                                \
    CHECK(back[0] == own[0] && back[1] == own[1] && back[2] == own[2]);                      \
    CHECK(back[3] == own[3] && back[4] == 0 && back[5] == 0 && back[6] == own[8]);           \
    CHECK(shmem_g(remote + 4, NEXT) == own[4] && shmem_g(context, remote, NEXT) == own[0]);  \
  }

#define EXTENDED_ATOMICS(T)                                         \
  {                                                                 \
    static T word;                                                  \
    T old = 0;                                                      \
    shmem_atomic_set(&word, (T)3.5, NEXT);                          \
    CHECK(shmem_atomic_swap(context, &word, (T)4, NEXT) == (T)3.5); \
    shmem_atomic_swap_nbi(&old, &word, (T)5, NEXT);                 \
    shmem_quiet();                                                  \
    CHECK(old == 4 && shmem_atomic_fetch(&word, NEXT) == 5);        \
    shmem_atomic_fetch_nbi(&old, &word, NEXT);                      \
    shmem_quiet();                                                  \
    CHECK(old == 5);                                                \
  }

#define ATOMICS(T)                                                          \
  {                                                                         \
    static T word;                                                          \
    T old[3] = {0};                                                         \
    shmem_atomic_add(&word, (T) - 1, NEXT);                                 \
    shmem_atomic_inc(context, &word, NEXT);                                 \
    CHECK(shmem_atomic_fetch_add(&word, (T)7, NEXT) == 0);                  \
    CHECK(shmem_atomic_fetch_inc(&word, NEXT) == 7);                        \
    CHECK(shmem_atomic_compare_swap(&word, (T)7, (T)1, NEXT) == 8);         \
    CHECK(shmem_atomic_compare_swap(&word, (T)8, (T)20, NEXT) == 8);        \
    shmem_atomic_fetch_add_nbi(old, &word, (T)2, NEXT);                     \
    shmem_quiet();                                                          \
    shmem_atomic_fetch_inc_nbi(old + 1, &word, NEXT);                       \
    shmem_quiet();                                                          \
    shmem_atomic_compare_swap_nbi(old + 2, &word, (T)23, (T) - 2, NEXT);    \
    shmem_barrier_all();                                                    \
    CHECK(old[0] == 20 && old[1] == 22 && old[2] == 23 && word == (T) - 2); \
  }

#define BITWISE_ATOMICS(T)                                                     \
  {                                                                            \
    static T word = 0x0F;                                                      \
    T old[3] = {0};                                                            \
    shmem_atomic_or(&word, (T)0x3C, NEXT);                                     \
    shmem_atomic_and(&word, (T)0xF5, NEXT);                                    \
    shmem_atomic_xor(&word, (T)0x41, NEXT);                                    \
    CHECK(shmem_atomic_fetch_or(&word, (T)0x06, NEXT) == 0x74);                \
    CHECK(shmem_atomic_fetch_and(&word, (T)0x1F, NEXT) == 0x76);               \
    CHECK(shmem_atomic_fetch_xor(&word, (T)0x03, NEXT) == 0x16);               \
    shmem_atomic_fetch_or_nbi(old, &word, (T)0x21, NEXT);                      \
    shmem_quiet();                                                             \
    shmem_atomic_fetch_and_nbi(old + 1, &word, (T)0x71, NEXT);                 \
    shmem_quiet();                                                             \
    shmem_atomic_fetch_xor_nbi(old + 2, &word, (T)0x11, NEXT);                 \
    shmem_barrier_all();                                                       \
    CHECK(old[0] == 0x15 && old[1] == 0x35 && old[2] == 0x31 && word == 0x20); \
  }

#define OLD_ATOMICS(T)                                                                      \
  {                                                                                         \
    static T word;                                                                          \
    shmem_set(&word, (T)2, NEXT);                                                           \
    shmem_add(&word, (T)3, NEXT);                                                           \
    shmem_inc(&word, NEXT);                                                                 \
    CHECK(shmem_fadd(&word, (T)2, NEXT) == 6 && shmem_finc(&word, NEXT) == 8);              \
    CHECK(shmem_cswap(&word, (T)9, (T)1, NEXT) == 9 && shmem_swap(&word, (T)4, NEXT) == 1); \
    CHECK(shmem_fetch(&word, NEXT) == 4);                                                   \
  }

#define WAITS(T)                                                                                \
  {                                                                                             \
    static T flags[3];                                                                          \
    T sent[3] = {1, 0, (T) - 1};                                                                \
    const int skip_middle[3] = {0, 1, 0};                                                       \
    const int skip_all[3] = {1, 1, 1};                                                          \
    size_t found[3];                                                                            \
    CHECK(shmem_test_any(flags, 3, NULL, SHMEM_CMP_NE, (T)0) == SIZE_MAX);                      \
    CHECK(shmem_test_some(flags, 3, found, NULL, SHMEM_CMP_NE, (T)0) == 0);                     \
    CHECK(!shmem_test_all_vector(flags, 3, NULL, SHMEM_CMP_EQ, sent));                          \
    CHECK(shmem_wait_until_any(flags, 3, skip_all, SHMEM_CMP_NE, (T)0) == SIZE_MAX);            \
    CHECK(shmem_wait_until_some(flags, 0, found, NULL, SHMEM_CMP_NE, (T)0) == 0);               \
    shmem_barrier_all();                                                                        \
    shmem_p(flags, sent[0], NEXT);                                                              \
    shmem_p(flags + 2, sent[2], NEXT);                                                          \
    CHECK(shmem_wait_until_any(flags, 3, NULL, SHMEM_CMP_EQ, (T) - 1) == 2);                    \
    shmem_wait(flags, (T)0);                                                                    \
    shmem_wait_until(flags, SHMEM_CMP_GE, (T)1);                                                \
    shmem_wait_until_all(flags, 3, skip_middle, SHMEM_CMP_NE, (T)0);                            \
    shmem_wait_until_all_vector(flags, 3, NULL, SHMEM_CMP_EQ, sent);                            \
    CHECK(shmem_test(flags + 2, SHMEM_CMP_LT, (T)0) == ((T) - 1 < (T)1));                       \
    CHECK(shmem_test(flags, SHMEM_CMP_LE, (T)1) && !shmem_test(flags, SHMEM_CMP_GT, (T)1));     \
    CHECK(!shmem_test_all(flags, 3, NULL, SHMEM_CMP_NE, (T)0));                                 \
    CHECK(shmem_wait_until_some_vector(flags, 3, found, skip_middle, SHMEM_CMP_EQ, sent) == 2); \
    CHECK(found[0] + found[1] == 2 && found[0] != 1);                                           \
    CHECK(shmem_test_some_vector(flags, 3, found, NULL, SHMEM_CMP_EQ, sent) == 3);              \
    int seen = 0;                                                                               \
    for (int call = 0; call < 100; ++call) {                                                    \
      seen |= 1 << shmem_wait_until_any_vector(flags, 3, skip_middle, SHMEM_CMP_EQ, sent);      \
      seen |= 8 << shmem_test_any_vector(flags, 3, NULL, SHMEM_CMP_EQ, sent);                   \
    }                                                                                           \
    CHECK(seen == 075);                                                                         \
  }

#define EACH_SIGNED(F) F(int) F(long) F(long long)
#define EACH_UNSIGNED(F) F(unsigned) F(unsigned long) F(unsigned long long)
#define EACH_WORD(F) EACH_SIGNED(F) EACH_UNSIGNED(F)

static void transfer_each_type(shmem_ctx_t context) {
  EACH_WORD(TRANSFERS);
  TRANSFERS(char) TRANSFERS(signed char) TRANSFERS(unsigned char);
  TRANSFERS(short) TRANSFERS(unsigned short);
  TRANSFERS(float) TRANSFERS(double) TRANSFERS(long double);
}

static void change_each_type(shmem_ctx_t context) {
  EACH_WORD(EXTENDED_ATOMICS) EXTENDED_ATOMICS(float) EXTENDED_ATOMICS(double);
  EACH_WORD(ATOMICS);
  EACH_UNSIGNED(BITWISE_ATOMICS) BITWISE_ATOMICS(int32_t) BITWISE_ATOMICS(int64_t);
  EACH_WORD(OLD_ATOMICS);
}

static void wait_on_each_type(void) { EACH_WORD(WAITS) WAITS(short) WAITS(unsigned short); }

static void transfer_by_size(void) {
  static unsigned char remote[80];
  unsigned char own[80];
  unsigned char expected[80] = {0};
  unsigned char back[80];
  for (int index = 0; index < 80; ++index) own[index] = (unsigned char)(index + ME + 1);
  shmem_putmem(remote, own, 3, NEXT);
  shmem_put16(remote + 5, own, 2, NEXT);
  shmem_iput128(remote + 16, own, 2, 1, 2, NEXT);
  memcpy(expected, own, 3);
  memcpy(expected + 5, own, 4);
  memcpy(expected + 16, own, 16);
  memcpy(expected + 48, own + 16, 16);
  shmem_quiet();
  shmem_get64(back, remote, 10, NEXT);
  CHECK(memcmp(back, expected, sizeof back) == 0);
  shmem_putmem(NULL, NULL, 0, NEXT);
}

int main(void) {
  shmem_ctx_t context = SHMEM_CTX_INVALID;
  shmem_init();
  CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
  transfer_each_type(context);
  change_each_type(context);
  wait_on_each_type();
  transfer_by_size();
  shmem_ctx_destroy(context);
  shmem_finalize();
  return 0;
}

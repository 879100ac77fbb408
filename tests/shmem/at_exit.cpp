// A program that finalises in a destructor, and whose flags are volatile as they were before 1.4.
#include "check.h"

namespace {

volatile long flag;
volatile long lock;
long written_last;

// It is made before the library is initialised, and so is destroyed after the handlers of that.
struct Finalizer {
  ~Finalizer() {
    shmem_barrier_all();
    shmem_long_p(&written_last, 7, NEXT);
    shmem_finalize();
    if (written_last != 7) _Exit(2);
  }
} finalizer;

}  // namespace

int main() {
  shmem_init();
  shmem_set_lock(&lock);
  shmem_long_p(const_cast<long*>(&flag), 1, NEXT);
  shmem_clear_lock(&lock);
  shmem_wait(&flag, 0);
  shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
}

#include "os/fork.hpp"

#include <pthread.h>

#include <atomic>

#include "base/error.hpp"
#include "os/descriptor.hpp"

namespace tensorbus::os {
namespace {

// A plain mutex with a depth, because a recursive one refuses to be unlocked by the child's thread.
pthread_mutex_t process_mutex = PTHREAD_MUTEX_INITIALIZER;
thread_local int lock_depth = 0;
std::atomic<std::uint32_t> fork_count{0};

void lock() noexcept {
  if (lock_depth++ == 0) ::pthread_mutex_lock(&process_mutex);
}

void unlock() noexcept {
  if (--lock_depth == 0) ::pthread_mutex_unlock(&process_mutex);
}

void enter_child() noexcept {
  ++fork_count;
  Descriptor::close_uninherited();
  unlock();
}

[[maybe_unused]] const int fork_handlers = ::pthread_atfork(lock, unlock, enter_child);

}  // namespace

ProcessLock::ProcessLock() noexcept { lock(); }
ProcessLock::~ProcessLock() { unlock(); }

Birthplace::Birthplace() noexcept : forks_(fork_count.load(std::memory_order_relaxed)) {}

bool Birthplace::is_this_process() const noexcept {
  return forks_ == fork_count.load(std::memory_order_relaxed);
}

void Birthplace::check() const {
  if (!is_this_process()) fail<Closed>("it belongs to the process that forked this one");
}

}  // namespace tensorbus::os

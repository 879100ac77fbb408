#include "sync/liveness.hpp"

#include <linux/futex.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "os/file.hpp"
#include "os/futex.hpp"

namespace tensorbus::sync {

Heartbeat::Heartbeat()
    : file_(os::share(os::create_memory_file("tensorbus-liveness", sizeof(LivenessPage)))),
      mapping_(file_->get(), sizeof(LivenessPage), PROT_READ | PROT_WRITE),
      page_(new (mapping_.address()) LivenessPage{}) {
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  ::pthread_mutex_init(&page_->held, &attributes);
  ::pthread_mutexattr_destroy(&attributes);
}

// Peers cannot write the word, so the owner says for them that the kernel has someone to wake.
void Heartbeat::start() noexcept {
  ::pthread_mutex_lock(&page_->held);
  __atomic_fetch_or(&page_->held.__data.__lock, static_cast<int>(FUTEX_WAITERS), __ATOMIC_RELAXED);
}

void Heartbeat::stop() noexcept { ::pthread_mutex_unlock(&page_->held); }
void Heartbeat::close() noexcept { page_->closed.store(1, std::memory_order_release); }

Liveness::Liveness(os::SharedDescriptor file)
    : file_(std::move(file)), mapping_(file_->get(), sizeof(LivenessPage), PROT_READ) {}

Life Liveness::state() const noexcept {
  const auto* page = static_cast<const LivenessPage*>(mapping_.address());
  if (page->closed.load(std::memory_order_acquire) != 0) return Life::closed;  // Acquire: "closed"
  // The word holds its owner's thread id. The kernel clears that when the thread dies.
  const std::uint32_t value = __atomic_load_n(&word(), __ATOMIC_ACQUIRE);
  return (value & FUTEX_TID_MASK) != 0 ? Life::alive : Life::ended;
}

const std::uint32_t& Liveness::word() const noexcept {
  const auto* page = static_cast<const LivenessPage*>(mapping_.address());
  return reinterpret_cast<const std::uint32_t&>(page->held.__data.__lock);
}

// The kernel wakes one sleeper, which wakes the rest. The bound covers its being killed or stopped.
void Liveness::sleep_while_alive(Duration longest) const noexcept {
  if (const std::uint32_t value = __atomic_load_n(&word(), __ATOMIC_ACQUIRE);
      (value & FUTEX_TID_MASK) != 0) {
    os::futex_wait(word(), value, std::min<Duration>(longest, std::chrono::seconds(1)));
  }
  if (state() != Life::alive) wake_sleepers();
}

void Liveness::wake_sleepers() const noexcept { os::futex_wake_all(word()); }

}  // namespace tensorbus::sync

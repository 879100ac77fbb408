#include "sync/liveness.hpp"

#include <linux/futex.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "os/file.hpp"
#include "os/futex.hpp"

namespace tensorbus::sync {

void LivenessPage::hold() noexcept {
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  ::pthread_mutex_init(&held, &attributes);
  ::pthread_mutexattr_destroy(&attributes);
  ::pthread_mutex_lock(&held);
  // Peers do not write the word, so the owner says for them that the kernel has someone to wake.
  __atomic_fetch_or(&held.__data.__lock, static_cast<int>(FUTEX_WAITERS), __ATOMIC_RELAXED);
}

void LivenessPage::release() noexcept { ::pthread_mutex_unlock(&held); }

// The word holds its owner's thread id, until the kernel clears that. It is read first, so that an
// owner that closes and then ends is never taken for dead.
Life LivenessPage::state() const noexcept {
  const std::uint32_t value = __atomic_load_n(&word(), __ATOMIC_ACQUIRE);
  if (closed.load(std::memory_order_acquire) != 0) return Life::closed;  // Acquire: "closed"
  return (value & FUTEX_TID_MASK) != 0 ? Life::alive : Life::ended;
}

const std::uint32_t& LivenessPage::word() const noexcept {
  return reinterpret_cast<const std::uint32_t&>(held.__data.__lock);
}

Heartbeat::Heartbeat()
    : file_(os::share(os::create_memory_file("tensorbus-liveness", sizeof(LivenessPage)))),
      mapping_(file_->get(), sizeof(LivenessPage), PROT_READ | PROT_WRITE),
      page_(new (mapping_.address()) LivenessPage{}) {}

Liveness::Liveness(os::SharedDescriptor file)
    : file_(std::move(file)), mapping_(file_->get(), sizeof(LivenessPage), PROT_READ) {}

// The kernel wakes one sleeper, which wakes the rest. The bound covers its being killed or stopped.
void Liveness::sleep_while_alive(Duration longest) const noexcept {
  if (const std::uint32_t value = __atomic_load_n(&page().word(), __ATOMIC_ACQUIRE);
      (value & FUTEX_TID_MASK) != 0) {
    os::futex_wait(page().word(), value, std::min<Duration>(longest, std::chrono::seconds(1)));
  }
  if (state() != Life::alive) wake_sleepers();
}

void Liveness::wake_sleepers() const noexcept { os::futex_wake_all(page().word()); }

}  // namespace tensorbus::sync

#include "sync/liveness.hpp"

#include <linux/futex.h>
#include <sys/mman.h>

#include <new>

#include "os/file.hpp"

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

void Heartbeat::start() noexcept { ::pthread_mutex_lock(&page_->held); }
void Heartbeat::stop() noexcept { ::pthread_mutex_unlock(&page_->held); }
void Heartbeat::close() noexcept { page_->closed.store(1, std::memory_order_release); }

Liveness::Liveness(os::SharedDescriptor file)
    : file_(std::move(file)), mapping_(file_->get(), sizeof(LivenessPage), PROT_READ) {}

Life Liveness::state() const noexcept {
  const auto* page = static_cast<const LivenessPage*>(mapping_.address());
  if (page->closed.load(std::memory_order_acquire) != 0) return Life::closed;  // Acquire: "closed"
  // The word holds its owner's thread id. The kernel clears that when the thread dies.
  const int word = __atomic_load_n(&page->held.__data.__lock, __ATOMIC_ACQUIRE);
  return (word & FUTEX_TID_MASK) != 0 ? Life::alive : Life::ended;
}

}  // namespace tensorbus::sync

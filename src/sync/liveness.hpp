// The kernel marks a robust mutex the moment its holder dies, long before it closes the dead
// process's sockets, and whatever PID namespace either side is in.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "base/deadline.hpp"
#include "base/immovable.hpp"
#include "os/descriptor.hpp"
#include "os/mapping.hpp"

namespace tensorbus::sync {

enum class Life : std::uint8_t { alive, closed, ended };

struct LivenessPage {
  /// Written by the owner's close(). Release: "closed".
  std::atomic<std::uint32_t> closed;
  /// Held by the owner's background thread. Peers only read its futex word.
  alignas(64) pthread_mutex_t held;

  /// The owner is alive from hold() until release() or the end of the thread, which calls both.
  void hold() noexcept;
  void release() noexcept;
  void close() noexcept { closed.store(1, std::memory_order_release); }
  /// For an owner on another host, whose life and death others record.
  void stand_in(bool is_alive) noexcept {
    __atomic_store_n(&held.__data.__lock, is_alive ? 1 : 0, __ATOMIC_RELEASE);
  }

  [[nodiscard]] Life state() const noexcept;
  [[nodiscard]] const std::uint32_t& word() const noexcept;
};

/// The owner's side.
class Heartbeat : Immovable {
 public:
  Heartbeat();

  void start() noexcept { page_->hold(); }
  void stop() noexcept { page_->release(); }
  void close() noexcept { page_->close(); }

  [[nodiscard]] const os::SharedDescriptor& descriptor() const noexcept { return file_; }

 private:
  os::SharedDescriptor file_;
  os::Mapping mapping_;
  LivenessPage* page_;
};

/// A peer's side.
class Liveness : Immovable {
 public:
  explicit Liveness(os::SharedDescriptor file);

  [[nodiscard]] Life state() const noexcept { return page().state(); }
  /// Returns when the owner ends, and may return before.
  void sleep_while_alive(Duration longest) const noexcept;
  void wake_sleepers() const noexcept;
  [[nodiscard]] const os::SharedDescriptor& descriptor() const noexcept { return file_; }

 private:
  [[nodiscard]] const LivenessPage& page() const noexcept {
    return *static_cast<const LivenessPage*>(mapping_.address());
  }

  os::SharedDescriptor file_;
  os::Mapping mapping_;
};

}  // namespace tensorbus::sync

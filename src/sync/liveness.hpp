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
  /// Written by the owner's Bus::close(). Release: "closed".
  std::atomic<std::uint32_t> closed;
  /// Held by the owner's background thread. Peers only read its futex word.
  alignas(64) pthread_mutex_t held;
};

/// The owner's side.
class Heartbeat : Immovable {
 public:
  Heartbeat();

  /// The owner is alive from start() until stop() or the end of the thread. One thread calls both.
  void start() noexcept;
  void stop() noexcept;
  void close() noexcept;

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

  [[nodiscard]] Life state() const noexcept;
  /// Returns when the owner ends, and may return before.
  void sleep_while_alive(Duration longest) const noexcept;
  void wake_sleepers() const noexcept;
  [[nodiscard]] const os::SharedDescriptor& descriptor() const noexcept { return file_; }

 private:
  [[nodiscard]] const std::uint32_t& word() const noexcept;

  os::SharedDescriptor file_;
  os::Mapping mapping_;
};

}  // namespace tensorbus::sync

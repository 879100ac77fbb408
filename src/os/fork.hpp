#pragma once

#include <cstdint>

#include "base/immovable.hpp"

namespace tensorbus::os {

/// Guards the library's process-wide tables. fork() takes it too, so a child finds them whole. It
/// is recursive. Never hold it while waiting or while running users' code.
class ProcessLock : Immovable {
 public:
  ProcessLock() noexcept;
  ~ProcessLock();
};

/// Remembers the process that made it, without a process id.
class Birthplace {
 public:
  Birthplace() noexcept;
  /// False in a forked child.
  [[nodiscard]] bool is_this_process() const noexcept;

 private:
  std::uint32_t forks_;
};

}  // namespace tensorbus::os

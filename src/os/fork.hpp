#pragma once

#include <cstdint>
#include <memory>
#include <utility>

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
  /// Throws Closed in a forked child.
  void check() const;

 private:
  std::uint32_t forks_;
};

/// An object that a forked child never destroys, because its threads and mappings are not there.
template <class T, class... Arguments>
[[nodiscard]] std::shared_ptr<T> make_unforked(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [birthplace = Birthplace()](T* object) {
            if (birthplace.is_this_process()) delete object;
          }};
}

}  // namespace tensorbus::os

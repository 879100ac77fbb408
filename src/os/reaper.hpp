// Releases things later, on a thread that exists only while something is waiting. Memory that a GPU
// or another process still uses waits here, and so does whatever is slow to release.
#pragma once

#include <functional>
#include <memory>

#include "base/deadline.hpp"

namespace tensorbus::os {

/// Drops the object once `ready` is true. If `ready` throws, or nothing can watch it, the object is
/// never dropped: a leak is safe where an early release is not.
void release_when(std::function<bool()> ready, std::shared_ptr<const void> object) noexcept;

inline void release_soon(std::shared_ptr<const void> object) noexcept {
  release_when([] { return true; }, std::move(object));
}

/// Waits until all that is ready now has been dropped, and whatever that makes ready in turn.
void flush_releases(Deadline deadline);

}  // namespace tensorbus::os

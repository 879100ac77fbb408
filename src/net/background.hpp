#pragma once

#include <memory>

#include "base/immovable.hpp"
#include "os/fork.hpp"

namespace tensorbus::net {

/// Something whose own threads use UCX.
class Background : Immovable {
 public:
  virtual ~Background() = default;
  /// Returns once they have ended. It may be called again, and does nothing in a forked child.
  virtual void stop() noexcept = 0;
};

/// If it still exists when the process exits, it is stopped before UCX is taken down.
void stop_at_exit(std::weak_ptr<Background> work);

template <class Work, class... Arguments>
[[nodiscard]] std::shared_ptr<Work> start_background(Arguments&&... arguments) {
  auto work = os::make_unforked<Work>(std::forward<Arguments>(arguments)...);
  stop_at_exit(work);
  return work;
}

}  // namespace tensorbus::net

#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/deadline.hpp"
#include "base/immovable.hpp"
#include "sync/liveness.hpp"

namespace tensorbus::sync {

/// A thread that sleeps until a peer dies, so that nobody has to poll for that.
class Sentinel : Immovable {
 public:
  /// The thread calls `round` after the death, and before that whenever the time that the last call
  /// gave has passed. The liveness must outlast it.
  Sentinel(const Liveness& peer, std::function<Duration(Life)> round);
  ~Sentinel();

 private:
  const Liveness& peer_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> stopped_{false};
  std::thread thread_;
};

}  // namespace tensorbus::sync

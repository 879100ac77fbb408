#pragma once

#include <future>
#include <thread>

#include "base/immovable.hpp"
#include "sync/liveness.hpp"

namespace tensorbus::sync {

/// A thread that does nothing but hold a liveness page, whichever of the program's threads end.
class Pulse : Immovable {
 public:
  /// The page shows life when this returns, and must outlast it.
  explicit Pulse(LivenessPage& page);
  ~Pulse();

 private:
  std::promise<void> started_;
  std::promise<void> stopped_;
  std::thread thread_;
};

}  // namespace tensorbus::sync

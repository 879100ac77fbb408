#include "sync/sentinel.hpp"

#include "os/threads.hpp"

namespace tensorbus::sync {

Sentinel::Sentinel(const Liveness& peer, std::function<Duration(Life)> round)
    : peer_(peer), thread_(os::start_thread("tb-sentinel", [this, round = std::move(round)] {
        while (!stopping_) {
          const Life life = peer_.state();
          const Duration pause = round(life);
          if (life != Life::alive) break;
          peer_.sleep_while_alive(pause);
        }
        stopped_ = true;
      })) {}

// The thread may be just about to sleep, and then misses a wake.
Sentinel::~Sentinel() {
  stopping_ = true;
  while (!stopped_) {
    peer_.wake_sleepers();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  thread_.join();
}

}  // namespace tensorbus::sync

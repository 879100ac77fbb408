#include "sync/pulse.hpp"

#include "os/threads.hpp"

namespace tensorbus::sync {

Pulse::Pulse(LivenessPage& page) {
  const std::future<void> started = started_.get_future();
  thread_ = os::start_thread("tb-pulse", [this, &page, stopped = stopped_.get_future().share()] {
    page.hold();
    started_.set_value();
    stopped.wait();
    page.release();
  });
  started.wait();
}

Pulse::~Pulse() {
  stopped_.set_value();
  thread_.join();
}

}  // namespace tensorbus::sync

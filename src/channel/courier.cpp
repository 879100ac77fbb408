#include "channel/courier.hpp"

#include "base/deadline.hpp"
#include "base/settings.hpp"
#include "os/threads.hpp"

namespace tensorbus {

Courier::Courier(const Ring& ring)
    : ring_(ring), thread_(os::start_thread("tb-courier", [this] { run(); })) {}

Courier::~Courier() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  arrival_.notify_one();
  thread_.join();
}

void Courier::announce_after(std::unique_ptr<Event> event, std::uint64_t message) {
  {
    const std::scoped_lock lock(mutex_);
    parcels_.push_back({std::move(event), message});
    ++undelivered_;
  }
  arrival_.notify_one();
}

void Courier::drain() const {
  poll_until(Deadline::never(), [this] { return undelivered_ == 0; });
}

void Courier::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    arrival_.wait(lock, [this] { return stopping_ || !parcels_.empty(); });
    if (stopping_) return;
    const Parcel parcel = std::move(parcels_.front());
    parcels_.pop_front();
    lock.unlock();
    deliver(parcel);
    --undelivered_;
    lock.lock();
  }
}

void Courier::deliver(const Parcel& parcel) try {
  // Not by a Backoff: the program's interrupt check is not meant for this thread.
  for (const auto start = Deadline::Clock::now(); !parcel.event->done();) {
    if (stopping_) return;
    std::this_thread::sleep_for(polling_pause(Deadline::Clock::now() - start));
  }
  // Readers may have been told of the end, and nothing comes after that.
  if (ring_.ending() == TB_RING_OPEN) ring_.announce(parcel.message);
} catch (const std::exception& error) {
  log(error.what());
  ring_.end(TB_RING_STREAM_FAILED);
}

}  // namespace tensorbus

#include "device/event.hpp"

#include <algorithm>
#include <thread>

#include "base/deadline.hpp"
#include "base/settings.hpp"
#include "os/reaper.hpp"

namespace tensorbus {
namespace {

using namespace std::chrono_literals;

/// A test of whether the work queued on the device until now has ended.
std::function<bool()> device_fence(Backend& backend) noexcept {
  try {
    auto event = std::make_shared<Event>(backend);
    if (event->record_device()) return [event] { return event->done(); };
  } catch (const std::exception& error) {
    log(error.what());
  }
  // It fails for as long as a graph is being captured, and is then tried again.
  return [&backend] { return backend.attempt(&tb_plugin::synchronize_device) == TB_OK; };
}

class DeferredOwner : Immovable {
 public:
  DeferredOwner(Backend& backend, std::shared_ptr<const void> object) noexcept
      : backend_(backend), object_(std::move(object)) {}

  ~DeferredOwner() {
    if (backend_.usable_here()) os::release_when(device_fence(backend_), std::move(object_));
  }

 private:
  Backend& backend_;
  std::shared_ptr<const void> object_;
};

}  // namespace

Event::Event(Backend& backend) : backend_(backend) {
  backend.call(&tb_plugin::create_event, &handle_);
}

Event::~Event() { backend_.release(&tb_plugin::destroy_event, handle_); }

void Event::record(void* stream) {
  backend_.call(&tb_plugin::record_event, handle_, stream);
  pending_ = true;
}

bool Event::record_device() {
  if (backend_.table().record_device_event == nullptr) return false;
  const tb_status status = backend_.attempt(&tb_plugin::record_device_event, handle_);
  if (status == TB_UNSUPPORTED) return false;
  backend_.check(status);
  pending_ = true;
  return true;
}

bool Event::done() const {
  if (!pending_) return true;
  const tb_status status = backend_.attempt(&tb_plugin::query_event, handle_);
  if (status == TB_NOT_READY) return false;
  backend_.check(status);
  pending_ = false;
  return true;
}

// Closer than a Backoff, which would add up to a tenth to the time of the device's work.
void Event::wait() const {
  for (Backoff backoff({.yield_for = 1ms, .share = 0.01, .longest = 1ms}); !done();)
    backoff.pause();
}

void Event::make_wait(void* stream) const {
  if (done()) return;
  if (is_capturing(backend_, stream)) return wait();
  backend_.call(&tb_plugin::stream_wait_event, stream, handle_);
}

void wait_for_stream(Backend& backend, void* stream) {
  Event event(backend);
  event.record(stream);
  event.wait();
}

void wait_for_device(Backend& backend) {
  Event event(backend);
  if (event.record_device()) {
    event.wait();
  } else {
    backend.call(&tb_plugin::synchronize_device);
  }
}

void wait_for_writers(Backend& backend, const std::optional<Stream>& stream) {
  if (stream && stream->device() == backend.device()) {
    wait_for_stream(backend, stream->handle());
  } else {
    wait_for_device(backend);
  }
}

bool is_capturing(Backend& backend, void* stream) {
  std::int32_t capturing = 0;
  if (backend.table().stream_is_capturing != nullptr) {
    backend.call(&tb_plugin::stream_is_capturing, stream, &capturing);
  }
  return capturing != 0;
}

void* stream_on(Backend& backend, const std::optional<Stream>& stream) noexcept {
  return stream && stream->device() == backend.device() ? stream->handle() : nullptr;
}

std::shared_ptr<const void> outlive_device_work(Backend& backend,
                                                std::shared_ptr<const void> object) {
  if (backend.is_host()) return object;
  return std::make_shared<DeferredOwner>(backend, std::move(object));
}

}  // namespace tensorbus

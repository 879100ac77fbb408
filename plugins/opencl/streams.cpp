#include "opencl/streams.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "common/system.hpp"
#include "opencl/devices.hpp"

namespace tensorbus::plugin::opencl {
namespace {

/// Ends when the work before it in its queue has.
using Marker = std::shared_ptr<std::remove_pointer_t<cl_event>>;

class Event {
 public:
  void set(std::vector<Marker> markers) {
    const std::scoped_lock lock(mutex_);
    markers_.swap(markers);
  }

  [[nodiscard]] std::vector<Marker> markers() {
    const std::scoped_lock lock(mutex_);
    return markers_;
  }

 private:
  std::mutex mutex_;
  std::vector<Marker> markers_;
};

struct Queues {
  Owned<cl_command_queue> standard;
  std::vector<Owned<cl_command_queue>> created;
  /// The last work of streams that have been destroyed.
  std::vector<Marker> orphans;
};

struct Streams {
  std::mutex mutex;
  std::map<std::int32_t, Queues> of_device;
};

Owned<cl_command_queue> create_queue(std::int32_t index) {
  Device& device = device_at(index);
  return TB_CL_CREATE(clCreateCommandQueueWithProperties, device.context(), device.id(), nullptr);
}

Marker mark(cl_command_queue queue) {
  cl_event event = nullptr;
  TB_CL(clEnqueueMarkerWithWaitList, queue, 0, nullptr, &event);
  Marker marker(event, Release{});
  TB_CL(clFlush, queue);
  return marker;
}

/// CL_COMPLETE, above it while there is more to do, and below it after a failure.
cl_int status_of(const Marker& marker) {
  return TB_CL_ASK(cl_int, clGetEventInfo, marker.get(),
                   cl_event_info{CL_EVENT_COMMAND_EXECUTION_STATUS});
}

void forget_ended(std::vector<Marker>& markers) {
  std::erase_if(markers, [](const Marker& marker) { return status_of(marker) <= CL_COMPLETE; });
}

std::vector<Marker> mark_device(std::int32_t device) {
  auto& streams = process_state<Streams>();
  const std::scoped_lock lock(streams.mutex);
  Queues& queues = streams.of_device[device];
  forget_ended(queues.orphans);
  std::vector<Marker> markers = queues.orphans;
  if (queues.standard) markers.push_back(mark(queues.standard.get()));
  for (const auto& queue : queues.created) markers.push_back(mark(queue.get()));
  return markers;
}

}  // namespace

cl_command_queue queue_of(std::int32_t device, void* stream) {
  if (stream != nullptr) return static_cast<cl_command_queue>(stream);
  auto& streams = process_state<Streams>();
  const std::scoped_lock lock(streams.mutex);
  Owned<cl_command_queue>& standard = streams.of_device[device].standard;
  if (!standard) standard = create_queue(device);
  return standard.get();
}

void create_stream(std::int32_t device, void** stream) {
  Owned<cl_command_queue> queue = create_queue(device);
  auto& streams = process_state<Streams>();
  const std::scoped_lock lock(streams.mutex);
  *stream = streams.of_device[device].created.emplace_back(std::move(queue)).get();
}

void destroy_stream(std::int32_t device, void* stream) {
  // Releasing a queue may wait for it, so that comes after the lock's release.
  Owned<cl_command_queue> queue;
  auto& streams = process_state<Streams>();
  const std::scoped_lock lock(streams.mutex);
  Queues& queues = streams.of_device[device];
  const auto found =
      std::ranges::find_if(queues.created, [&](const auto& own) { return own.get() == stream; });
  require(found != queues.created.end(), "it is no stream of this device");
  forget_ended(queues.orphans);
  queues.orphans.push_back(mark(found->get()));
  queue = std::move(*found);
  queues.created.erase(found);
}

void create_event(std::int32_t /*device*/, void** event) { *event = new Event; }

void destroy_event(std::int32_t /*device*/, void* event) { delete static_cast<Event*>(event); }

void record_event(std::int32_t device, void* event, void* stream) {
  static_cast<Event*>(event)->set({mark(queue_of(device, stream))});
}

void record_device_event(std::int32_t device, void* event) {
  static_cast<Event*>(event)->set(mark_device(device));
}

tb_status query_event(std::int32_t /*device*/, void* event) {
  for (const Marker& marker : static_cast<Event*>(event)->markers()) {
    const cl_int status = status_of(marker);
    if (status > CL_COMPLETE) return TB_NOT_READY;
    check(status, "queued work");
  }
  return TB_OK;
}

void stream_wait_event(std::int32_t device, void* stream, void* event) {
  cl_command_queue queue = queue_of(device, stream);
  for (const Marker& marker : static_cast<Event*>(event)->markers()) {
    cl_event awaited = marker.get();
    TB_CL(clEnqueueBarrierWithWaitList, queue, 1, &awaited, nullptr);
  }
}

void synchronize_stream(std::int32_t device, void* stream) {
  TB_CL(clFinish, queue_of(device, stream));
}

void synchronize_device(std::int32_t device) {
  for (const Marker& marker : mark_device(device)) {
    cl_event awaited = marker.get();
    TB_CL(clWaitForEvents, 1, &awaited);
  }
}

}  // namespace tensorbus::plugin::opencl

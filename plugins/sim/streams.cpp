#include "sim/streams.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "common/system.hpp"
#include "sim/devices.hpp"
#include "sim/graphs.hpp"

namespace tensorbus::plugin::sim {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds lateness{1};

struct Queue;

/// A point in a queue, passed once that many of its operations have ended.
struct Mark {
  std::shared_ptr<Queue> queue;
  std::uint64_t count = 0;
};
using Marks = std::vector<Mark>;

struct Operation {
  std::function<void()> work;
  Marks after;
  Clock::time_point due = Clock::now() + lateness;
};

struct Queue {
  /// The first is the one that is running.
  std::deque<Operation> pending;
  std::uint64_t ended = 0;
};

struct Event {
  std::int32_t device = 0;
  Marks marks;
};

struct Device {
  /// By handle. The default stream's is null.
  std::map<void*, std::shared_ptr<Queue>> streams{{nullptr, std::make_shared<Queue>()}};
  /// The queues that have a worker. Their streams may have been destroyed.
  std::set<std::shared_ptr<Queue>> busy;
  std::string fault;
};

/// The one mutex guards every queue and event too.
struct Scheduler {
  std::mutex mutex;
  std::condition_variable progress;
  std::array<Device, most_devices> devices;
};

bool passed(const Marks& marks) {
  return std::ranges::all_of(marks, [](const Mark& at) { return at.queue->ended >= at.count; });
}

Mark end_of(const std::shared_ptr<Queue>& queue) {
  return {.queue = queue, .count = queue->ended + queue->pending.size()};
}

void drain(Scheduler& scheduler, Device& device, const std::shared_ptr<Queue>& queue) {
  std::unique_lock lock(scheduler.mutex);
  while (!queue->pending.empty()) {
    Operation operation = std::move(queue->pending.front());
    scheduler.progress.wait(lock, [&] { return passed(operation.after); });
    if (operation.work && device.fault.empty()) {
      lock.unlock();
      std::this_thread::sleep_until(operation.due);
      const tb_status status = guarded(std::exchange(operation.work, nullptr));
      lock.lock();
      if (status != TB_OK) device.fault = last_error();
    }
    queue->pending.pop_front();
    ++queue->ended;
    scheduler.progress.notify_all();
  }
  device.busy.erase(queue);
}

/// Threads started meanwhile inherit the mask, and so never take the program's signals.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

class LockedDevice {
 public:
  explicit LockedDevice(std::int32_t device)
      : scheduler_(process_state<Scheduler>()),
        device_(scheduler_.devices.at(check_device(device))),
        lock_(scheduler_.mutex) {}

  Device* operator->() const noexcept { return &device_; }

  [[nodiscard]] const std::shared_ptr<Queue>& queue(void* stream) const {
    require(device_.streams.contains(stream), "the stream is not one of this device's");
    return device_.streams.at(stream);
  }

  [[nodiscard]] Marks all_work() const {
    Marks marks;
    for (const auto& queue : device_.busy) marks.push_back(end_of(queue));
    return marks;
  }

  void push(void* stream, Operation operation) const {
    const std::shared_ptr<Queue>& target = queue(stream);
    if (!device_.busy.contains(target)) {
      const SignalsBlocked blocked;
      std::thread(drain, std::ref(scheduler_), std::ref(device_), target).detach();
      device_.busy.insert(target);
    }
    target->pending.push_back(std::move(operation));
  }

  void wait(const Marks& marks) {
    scheduler_.progress.wait(lock_, [&] { return passed(marks); });
    check_fault();
  }

  void check_fault() const {
    if (!device_.fault.empty()) throw Failure(TB_DEVICE_ERROR, device_.fault);
  }

 private:
  Scheduler& scheduler_;
  Device& device_;
  std::unique_lock<std::mutex> lock_;
};

Event& event_of(std::int32_t device, void* event) {
  require(static_cast<Event*>(event)->device == device, "the event is not one of this device's");
  return *static_cast<Event*>(event);
}

}  // namespace

void enqueue(std::int32_t device, void* stream, std::function<void()> work) {
  if (capture(device, stream, work)) return;
  const LockedDevice locked(device);
  locked.check_fault();
  locked.push(stream, {.work = std::move(work)});
}

// A hold is a mark in a queue that only its release advances.
void* hold_stream(std::int32_t device, void* stream) {
  const Mark gate{.queue = std::make_shared<Queue>(), .count = 1};
  LockedDevice(device).push(stream, {.after = {gate}});
  return new Mark(gate);
}

void release_hold(void* hold) {
  require(hold != nullptr, "the hold is null");
  const std::unique_ptr<Mark> gate(static_cast<Mark*>(hold));
  auto& scheduler = process_state<Scheduler>();
  const std::scoped_lock lock(scheduler.mutex);
  gate->queue->ended = gate->count;
  scheduler.progress.notify_all();
}

void create_stream(std::int32_t device, void** stream) {
  const auto queue = std::make_shared<Queue>();
  LockedDevice(device)->streams[queue.get()] = queue;
  *stream = queue.get();
}

void destroy_stream(std::int32_t device, void* stream) {
  require(stream != nullptr && LockedDevice(device)->streams.erase(stream) == 1,
          "the stream was not created on this device");
}

void create_event(std::int32_t device, void** event) {
  check_device(device);
  *event = new Event{.device = device};
}

void destroy_event(std::int32_t device, void* event) { delete &event_of(device, event); }

void record_event(std::int32_t device, void* event, void* stream) {
  const LockedDevice locked(device);
  event_of(device, event).marks = {end_of(locked.queue(stream))};
}

void record_device_event(std::int32_t device, void* event) {
  const LockedDevice locked(device);
  event_of(device, event).marks = locked.all_work();
}

tb_status query_event(std::int32_t device, void* event) {
  const LockedDevice locked(device);
  locked.check_fault();
  return passed(event_of(device, event).marks) ? TB_OK : TB_NOT_READY;
}

// As in CUDA, the event may be another device's.
void stream_wait_event(std::int32_t device, void* stream, void* event) {
  const LockedDevice locked(device);
  locked.push(stream, {.after = static_cast<Event*>(event)->marks});
}

void synchronize_stream(std::int32_t device, void* stream) {
  LockedDevice locked(device);
  locked.wait({end_of(locked.queue(stream))});
}

void synchronize_device(std::int32_t device) {
  LockedDevice locked(device);
  locked.wait(locked.all_work());
}

}  // namespace tensorbus::plugin::sim

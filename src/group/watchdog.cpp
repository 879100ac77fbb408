#include "group/watchdog.hpp"

#include <algorithm>

#include "base/settings.hpp"
#include "os/mapping.hpp"
#include "os/threads.hpp"

namespace tensorbus::group {
namespace {

using gpu::detail::Control;
using gpu::detail::Fault;

constexpr std::chrono::milliseconds period{5};

}  // namespace

Watchdog::Watchdog(Roster roster, Backend& backend, const RangeTable& ranges)
    : roster_(std::move(roster)),
      ranges_(ranges),
      page_(backend, Block::create(os::page_bytes()).map(os::page_bytes()), os::page_bytes()),
      thread_(os::start_thread("tb-watchdog", [this] { run(); })) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    ends_ = true;
  }
  ending_.notify_one();
  thread_.join();
}

Control* Watchdog::control() const noexcept { return page_.on_device(control_on_host()); }

Control& Watchdog::control_on_host() const noexcept {
  return *reinterpret_cast<Control*>(page_.on_host());
}

void Watchdog::watch(std::weak_ptr<const Semaphores> semaphores) {
  const std::scoped_lock lock(mutex_);
  watched_.push_back(std::move(semaphores));
}

void Watchdog::limit(std::shared_ptr<const Event> event, Deadline deadline) {
  const std::scoped_lock lock(mutex_);
  limits_.push_back({std::move(event), deadline});
}

void Watchdog::collect_fault() const noexcept {
  Control& control = control_on_host();
  const Fault fault = std::atomic_ref(control.fault).load(std::memory_order_acquire);
  if (fault == Fault::none) return;
  const int own = roster_.rank();
  if (fault == Fault::left) return roster_.keep_first(failure_of(Cause::left, control.rank, own));
  Seat& seat = roster_.seat(own);
  seat.fault = fault;
  seat.seen = control.seen;
  seat.awaited = control.awaited;
  roster_.keep_first(failure_of(Cause::kernel, own, control.rank));
}

void Watchdog::run() noexcept {
  std::unique_lock lock(mutex_);
  while (!ending_.wait_for(lock, period, [this] { return ends_; })) {
    try {
      Watched watched;
      std::erase_if(watched_, [](const auto& semaphores) { return semaphores.expired(); });
      for (const auto& semaphores : watched_) {
        if (auto held = semaphores.lock()) watched.push_back(std::move(held));
      }
      look(watched);
    } catch (const std::exception& error) {
      log(error.what());
      limits_.clear();
      roster_.keep_first(failure_of(Cause::gave_up, roster_.rank()));
    }
  }
}

void Watchdog::look(const Watched& watched) {
  const int own = roster_.rank();
  Control& control = control_on_host();
  collect_fault();
  if (const Failure failure = roster_.find_failure(); failure.cause != Cause::none) {
    roster_.keep_first(failure);
    // A stream that is released must find that it is to do nothing.
    if (std::atomic_ref(control.stop).exchange(1) == 0) ranges_.announce_failure(control.stop);
    for (const auto& semaphores : watched) semaphores->release();
    return limits_.clear();
  }
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (roster_.life_of(rank) == sync::Life::closed) std::atomic_ref(control.gone) |= 1ULL << rank;
  }
  const bool overdue = is_overdue();
  for (const auto& semaphores : watched) {
    if (const auto rank = semaphores->find_late(overdue ? nullptr : &roster_)) {
      roster_.keep_first(overdue ? failure_of(Cause::timed_out, own, *rank)
                                 : failure_of(Cause::left, *rank, own));
    }
  }
  if (overdue) roster_.keep_first(failure_of(Cause::timed_out, own, own));
}

// The clock is read first, so that work which ended in time is never taken for late.
bool Watchdog::is_overdue() {
  bool overdue = false;
  std::erase_if(limits_, [&](const Limit& limit) {
    const bool expired = limit.deadline.expired();
    const bool done = limit.event->done();
    overdue |= expired && !done;
    return done;
  });
  return overdue;
}

}  // namespace tensorbus::group

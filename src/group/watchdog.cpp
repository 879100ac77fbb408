#include "group/watchdog.hpp"

#include <algorithm>

#include "base/settings.hpp"
#include "os/mapping.hpp"
#include "os/reaper.hpp"
#include "os/threads.hpp"

namespace tensorbus::group {
namespace {

using gpu::detail::Control;
using gpu::detail::Fault;

constexpr std::chrono::milliseconds period{5};
constexpr std::chrono::milliseconds time_to_announce{20};

}  // namespace

Watchdog::Watchdog(Roster roster, Backend& backend, const RangeTable& ranges)
    : roster_(std::move(roster)),
      ranges_(ranges),
      page_(backend, Block::create(os::page_bytes()).map(os::page_bytes()), os::page_bytes()),
      guard_(os::start_thread("tb-watchdog", [this] { guard(); })) {
  try {
    errands_ = os::start_thread("tb-errands", [this] { run_errands(); });
  } catch (...) {
    end();
    throw;
  }
}

Watchdog::~Watchdog() { end(); }

void Watchdog::end() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    ends_ = true;
  }
  changed_.notify_all();
  guard_.join();
  if (errands_.joinable()) errands_.join();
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
  if (limits_.size() == 1) changed_.notify_all();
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

void Watchdog::guard() noexcept {
  std::unique_lock lock(mutex_);
  while (!ends_) {
    changed_.wait_for(lock, period);
    Watched watched;
    std::erase_if(watched_, [](const auto& semaphores) { return semaphores.expired(); });
    for (const auto& semaphores : watched_) {
      if (auto held = semaphores.lock()) watched.push_back(std::move(held));
    }
    collect_fault();
    if (roster_.find_failure().cause == Cause::none) look(watched);
    if (roster_.find_failure().cause != Cause::none) release(watched);
    for (auto& semaphores : watched) {
      if (semaphores.use_count() == 1) os::release_soon(std::move(semaphores));
    }
  }
}

void Watchdog::look(const Watched& watched) {
  const int own = roster_.rank();
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (roster_.life_of(rank) != sync::Life::closed) continue;
    std::atomic_ref(control_on_host().gone) |= 1ULL << rank;
  }
  for (const auto& semaphores : watched) {
    if (const auto rank = semaphores->find_late(overdue_ ? nullptr : &roster_)) {
      roster_.keep_first(overdue_ ? failure_of(Cause::timed_out, own, *rank)
                                  : failure_of(Cause::left, *rank, own));
    }
  }
  if (overdue_) roster_.keep_first(failure_of(Cause::timed_out, own, own));
}

// A stream that is released should find that it is to do nothing.
void Watchdog::release(const Watched& watched) {
  if (!announcing_) {
    roster_.keep_first(roster_.find_failure());
    std::atomic_ref(control_on_host().stop).store(1);
    announcing_ = Deadline::after(time_to_announce);
    changed_.notify_all();
  }
  if (!announced_ && !announcing_->expired()) return;
  for (const auto& semaphores : watched) semaphores->release();
}

void Watchdog::run_errands() noexcept {
  std::unique_lock lock(mutex_);
  const auto is_over = [this] { return ends_ || announcing_; };
  while (!is_over()) {
    changed_.wait(lock, [&] { return is_over() || !limits_.empty(); });
    if (changed_.wait_for(lock, period, is_over)) break;
    std::vector<Limit> limits = std::exchange(limits_, {});
    lock.unlock();
    const bool overdue = drop_those_done(limits);
    lock.lock();
    overdue_ |= overdue;
    limits_.insert(limits_.end(), limits.begin(), limits.end());
  }
  if (ends_) return;
  lock.unlock();
  ranges_.announce_failure(control_on_host().stop);
  lock.lock();
  announced_ = true;
  changed_.notify_all();
  // A thread that has ended unjoined counts as a leak in a process that exits meanwhile.
  changed_.wait(lock, [this] { return ends_; });
}

// The clock is read first, so that work which ended in time is never taken for late.
bool Watchdog::drop_those_done(std::vector<Limit>& limits) const noexcept try {
  bool overdue = false;
  std::erase_if(limits, [&](const Limit& limit) {
    const bool expired = limit.deadline.expired();
    const bool done = limit.event->done();
    overdue |= expired && !done;
    return done;
  });
  return overdue;
} catch (const std::exception& error) {
  log(error.what());
  roster_.keep_first(failure_of(Cause::gave_up, roster_.rank()));
  limits.clear();
  return false;
}

}  // namespace tensorbus::group

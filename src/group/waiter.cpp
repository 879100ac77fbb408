#include "group/waiter.hpp"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "group/bridge.hpp"

namespace tensorbus::group {
namespace {

using namespace std::chrono_literals;
using Clock = Deadline::Clock;

constexpr Duration spin_time = 10us;
constexpr Duration waking_time = 1ms;

/// Two ranks can share a core even when there are cores enough. Otherwise a yield could only give
/// the core to a stranger, for a whole time slice.
bool shares_core(const World& world) noexcept {
  const int core = sched_getcpu() + 1;
  std::atomic<std::int32_t>& own = world.seat(world.rank()).core;
  if (own.load(std::memory_order_relaxed) != core) own.store(core, std::memory_order_relaxed);
  for (int rank = 0; rank < world.size(); ++rank) {
    const int other = world.seat(rank).core.load(std::memory_order_relaxed);
    if (rank != world.rank() && other == core) return true;
  }
  return false;
}

/// Shows the other ranks that this one sleeps in a wait, and each time that it has looked in vain.
class Stall : Immovable {
 public:
  explicit Stall(Seat& seat) noexcept : seat_(seat) {}
  ~Stall() {
    if (value_ != 0) seat_.stall = 0;
  }

  void note_vain_look() noexcept {
    static std::atomic<std::uint32_t> waits{0};
    if (value_ == 0) value_ = std::uint64_t{++waits} << 32U;
    seat_.stall = ++value_;
  }

 private:
  Seat& seat_;
  std::uint64_t value_ = 0;
};

}  // namespace

bool Waiter::wait_long(sync::Bell& bell, const std::function<bool()>& ready,
                       const Deserter& deserter) {
  World& world = team_.world();
  if (!deadline_) deadline_ = Deadline::after(timeout_);
  const auto spin = [&] { return sync::spin(std::min(spin_time, timeout_), std::cref(ready)); };
  if (team_.spans_hosts() ? drive_bridge(ready) : !world.is_crowded() && spin()) return true;
  Stall stall(world.seat(world.rank()));
  const Clock::time_point start = Clock::now();
  for (Clock::time_point now = start, checked = start;; now = Clock::now()) {
    const bool sleeps = now - start >= waking_time || team_.spans_hosts();
    if (sleeps) bell.arm();
    // What a rank did before it went still counts, so the look comes after the search.
    const Failure failure = find_failure(deserter);
    if (ready()) return true;
    team_.check_open();
    if (failure.cause != Cause::none) world.raise(failure);
    if (deadline_->expired()) return false;
    if (sleeps) {
      if (timeout_ == forever) stall.note_vain_look();
      bell.sleep(std::min(polling_pause(now - start), deadline_->remaining()));
    } else if (world.is_crowded() || shares_core(world)) {
      std::this_thread::yield();
    } else if (spin()) {
      return true;
    }
    if (now - checked >= interrupt_period) {
      checked = now;
      check_interrupt();
    }
    if (ready()) return true;
  }
}

bool Waiter::drive_bridge(const std::function<bool()>& ready) const {
  const World& world = team_.world();
  Bridge& bridge = *world.bridge();
  const bool yields = world.is_crowded() || bridge.is_crowded() || shares_core(world);
  const Deadline latest = std::min(*deadline_, Deadline::after(10 * waking_time));
  for (Deadline idle = Deadline::after(waking_time); !std::min(idle, latest).expired();) {
    const bool moved = bridge.drive();
    if (ready()) return true;
    if (moved) idle = Deadline::after(waking_time);
    if (yields && !moved) std::this_thread::yield();
  }
  bridge.hand_back();
  return false;
}

Failure Waiter::find_failure(const Deserter& deserter) const {
  // A rank that leaves because of a failure has recorded that first.
  const std::optional<int> rank = deserter();
  const World& world = team_.world();
  const Failure failure = world.find_failure();
  if (failure.cause != Cause::none || !rank) return failure;
  return failure_of(Cause::left, team_.world_rank(*rank), world.rank());
}

// The first confirmation shows a moment at which all were waiting. The third shows that each has
// since begun a look, and ended it in vain.
bool Standstill::is_certain() {
  std::vector<std::uint64_t> stalls;
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (rank == world_.rank() || world_.life_of(rank) == sync::Life::closed) continue;
    if (signals_ != nullptr && !signals_->is_held_by(rank)) continue;
    stalls.push_back(world_.seat(rank).stall);
  }
  const auto same_wait = [](auto now, auto before) {
    return now != 0 && (now ^ before) >> 32U == 0;
  };
  if (!std::ranges::equal(stalls, stalls_, same_wait)) {
    confirmations_ = 0;
    stalls_ = std::move(stalls);
  } else if (std::ranges::equal(stalls, stalls_, std::greater())) {
    ++confirmations_;
    stalls_ = std::move(stalls);
  }
  return stalls_.empty() || confirmations_ >= 3;
}

}  // namespace tensorbus::group

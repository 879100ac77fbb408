#include "group/bridge.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/settings.hpp"
#include "os/threads.hpp"

namespace tensorbus::group {
namespace {

using namespace std::chrono_literals;

/// How often the bridge's thread looks for the death of a rank on this host.
constexpr Duration look_period = 20ms;
/// How long it leaves the work to a thread that has been driving. To wake at every message would
/// take that thread's core.
constexpr Duration standing_by = 1ms;
constexpr Duration longest_flush = 5s;

}  // namespace

Bridge::Bridge(Dealings dealings, std::shared_ptr<net::Port> port, Wires wires, bool is_crowded)
    : dealings_(std::move(dealings)), is_crowded_(is_crowded), port_(std::move(port)) {
  for (auto& [rank, wire] : wires) ranks_.try_emplace(rank, dealings_, rank, std::move(wire));
  thread_ = os::start_thread("tb-bridge", [this] { run(); });
}

void Bridge::mirror(int rank, const Head& head, std::span<const std::byte> bytes,
                    const Memory& owner) noexcept {
  const std::scoped_lock lock(mutex_);
  ranks_.at(rank).send(head, bytes, owner);
  if (is_armed_.exchange(false)) wake();
}

std::shared_ptr<const Reply> Bridge::ask(int rank, std::string question) {
  const std::scoped_lock lock(mutex_);
  if (is_armed_.exchange(false)) wake();
  return ranks_.at(rank).ask(std::move(question));
}

std::size_t Bridge::count_awaited(int rank) {
  const std::scoped_lock lock(mutex_);
  return ranks_.at(rank).count_awaited();
}

Bridge::Awaited Bridge::last_awaited() {
  Awaited all;
  const std::scoped_lock lock(mutex_);
  for (const auto& [rank, far] : ranks_) {
    if (auto reply = far.last_awaited()) all.emplace_back(rank, std::move(reply));
  }
  return all;
}

std::shared_ptr<const Reply> Bridge::take_refusal() {
  const std::scoped_lock lock(mutex_);
  return std::move(dealings_.unheard);
}

bool Bridge::drive() noexcept {
  is_driven_.store(true, std::memory_order_relaxed);
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  if (is_armed_.exchange(false)) wake();
  return advance();
}

void Bridge::hand_back() noexcept {
  is_driven_ = false;
  wake();
}

void Bridge::wake() const noexcept { std::ignore = ::write(alarm_.write.get(), "w", 1); }

bool Bridge::advance() {
  if (has_left_) return false;
  bool moved = port_->worker().progress();
  for (auto& [rank, far] : ranks_) moved |= far.advance();
  return moved;
}

void Bridge::listen() {
  for (auto& [rank, far] : ranks_) far.listen();
  tell_of_failure();
}

void Bridge::tell_of_failure() noexcept {
  const std::scoped_lock lock(mutex_);
  const Failure failure = dealings_.roster.find_failure();
  if (failure.cause == Cause::none || std::exchange(has_told_of_failure_, true)) return;
  for (auto& [rank, far] : ranks_) far.tell_of(failure);
}

void Bridge::run() {
  std::vector<pollfd> watched(2);
  Deadline next_look = Deadline::after(0s);
  for (std::unique_lock lock(mutex_); !has_left_; lock.lock()) {
    is_armed_ = false;
    // The first two are the alarm and UCX.
    const auto is_ready = [](const pollfd& one) { return one.revents != 0; };
    if (next_look.expired() || std::any_of(watched.begin() + 2, watched.end(), is_ready)) {
      listen();
      next_look = Deadline::after(look_period);
    }
    const bool stands_by = is_driven_.exchange(false);
    const bool is_idle = stands_by || (!advance() && port_->worker().arm());
    is_armed_ = is_idle && !stands_by;
    watched = {{alarm_.read.get(), POLLIN, 0},
               {stands_by ? -1 : port_->worker().descriptor(), POLLIN, 0}};
    for (const auto& [rank, far] : ranks_) {
      if (is_idle && !far.is_gone()) watched.push_back({far.control_socket(), POLLIN, 0});
    }
    lock.unlock();
    if (!is_idle) continue;
    net::sleep_on(watched, stands_by ? standing_by : look_period);
    std::array<char, 64> rings{};
    if (watched[0].revents != 0) std::ignore = ::read(watched[0].fd, rings.data(), rings.size());
  }
}

void Bridge::flush(std::span<const int> ranks) noexcept try {
  const Roster& roster = dealings_.roster;
  Awaited awaited;
  for (const int rank : ranks) awaited.emplace_back(rank, ask(rank, {}));
  const auto is_settled = [&](const auto& one) {
    return one.second->has_come || roster.life_of(one.first) != sync::Life::alive;
  };
  // It may be running at exit, when the user's interrupt check must not be called.
  for (const Deadline deadline = Deadline::after(longest_flush); !deadline.expired();) {
    if (roster.find_failure().cause != Cause::none || std::ranges::all_of(awaited, is_settled))
      return;
    if (!drive()) std::this_thread::sleep_for(20us);
  }
  log("a rank on another host did not answer in time, and may not have all that was sent to it");
} catch (const std::exception& error) {
  log(error.what());
}

void Bridge::stop() noexcept {
  if (!birthplace_.is_this_process()) return;
  std::call_once(leaving_, [this] {
    std::vector<int> everyone;
    everyone.reserve(ranks_.size());
    for (const auto& [rank, far] : ranks_) everyone.push_back(rank);
    flush(everyone);
    std::unique_lock lock(mutex_);
    listen();
    const Roster& roster = dealings_.roster;
    const bool is_lost = roster.seat(roster.rank()).lost || !has_told_of_failure_;
    for (auto& [rank, far] : ranks_) far.say_goodbye(is_lost);
    has_left_ = true;
    lock.unlock();
    wake();
    thread_.join();
    port_.reset();
  });
}

}  // namespace tensorbus::group

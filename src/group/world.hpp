#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "group/format.hpp"
#include "group/regions.hpp"
#include "group/window.hpp"
#include "os/fork.hpp"
#include "sync/pulse.hpp"

namespace tensorbus::group {

/// One rank's membership of a whole group, which its teams share: who lives, and what has failed.
class World : Immovable {
 public:
  /// Takes the rank's seat. The claim is held while this rank thinks the group whole.
  World(std::string name, const Block& block, int rank, int size, os::Descriptor claim);
  ~World();

  /// Called once all the seats are taken.
  void start() noexcept;
  void leave() noexcept;

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  /// There are more ranks than cores, so spinning only keeps another rank from running.
  [[nodiscard]] bool is_crowded() const noexcept { return crowded_; }
  [[nodiscard]] Regions& regions() noexcept { return regions_; }
  [[nodiscard]] Seat& seat(int rank) const noexcept { return seats_[rank]; }
  [[nodiscard]] sync::Life life_of(int rank) const noexcept { return seat(rank).life.state(); }

  [[nodiscard]] Failure failure() const noexcept {
    return header_->failure.load(std::memory_order_acquire);
  }
  /// The recorded failure, or else a death that nobody has recorded.
  [[nodiscard]] Failure find_failure() const noexcept;
  /// Only the group's first failure is kept. Returns whether this is it.
  bool record(Cause cause, int rank, int detail = 0) noexcept;
  /// Throws the group's first failure, which is this one if there was none.
  [[noreturn]] void raise(Failure failure);

  /// Throws if this rank has left, or a failure is recorded. It is cheap enough for every call.
  void check() {
    birthplace_.check();
    if (left_.load(std::memory_order_relaxed)) fail_closed();
    if (const Failure known = failure(); known.cause != Cause::none) raise(known);
  }
  [[nodiscard]] bool has_left() const noexcept { return left_; }
  [[nodiscard]] bool is_this_process() const noexcept { return birthplace_.is_this_process(); }

 private:
  [[noreturn]] static void fail_closed();
  void release_name() noexcept;

  std::string name_;
  int rank_;
  int size_;
  Memory memory_;
  WorldHeader* header_;
  Seat* seats_;
  bool crowded_ = false;
  std::atomic<bool> left_{false};
  os::Birthplace birthplace_;
  os::Descriptor claim_;  // guarded by the process lock
  Regions regions_;
  std::optional<sync::Pulse> pulse_;
};

[[nodiscard]] inline Failure failure_of(Cause cause, int rank, int detail = 0) noexcept {
  return {cause, static_cast<std::uint16_t>(rank), detail};
}

}  // namespace tensorbus::group

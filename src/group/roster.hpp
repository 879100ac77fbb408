#pragma once

#include "group/format.hpp"
#include "group/window.hpp"

namespace tensorbus::group {

/// One rank's view of its whole group's memory: who lives, and what has failed. A copy of it keeps
/// that memory, but not the rank's seat.
class Roster {
 public:
  Roster(const Block& block, int rank, int size);

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] Seat& seat(int rank) const noexcept { return seats_[rank]; }
  [[nodiscard]] sync::Life life_of(int rank) const noexcept { return seat(rank).life.state(); }

  [[nodiscard]] Failure failure() const noexcept {
    return header_->failure.load(std::memory_order_acquire);
  }
  /// The recorded failure, or else a death that nobody has recorded.
  [[nodiscard]] Failure find_failure() const noexcept;
  /// Only the group's first failure is kept.
  void keep_first(Failure failure) const noexcept;
  /// Shows that this rank has left.
  void vacate() const noexcept;
  /// Throws the one that was kept.
  [[noreturn]] void throw_failure() const;

 private:
  int rank_;
  int size_;
  Memory memory_;
  WorldHeader* header_;
  Seat* seats_;
};

[[nodiscard]] inline Failure failure_of(Cause cause, int rank, int detail = 0) noexcept {
  return {cause, static_cast<std::uint16_t>(rank), detail};
}

}  // namespace tensorbus::group

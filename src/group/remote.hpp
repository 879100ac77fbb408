#pragma once

#include "group/buffer.hpp"
#include "group/far_access.hpp"
#include "memory/queued.hpp"

namespace tensorbus::group {

/// A view's first element in a rank's copy. A rank on this host that has left still has its memory.
class Remote {
 public:
  Remote(Team& team, const View& view, int rank, const char* role)
      : found_(find_symmetric(team, view, rank, role)),
        seat_(team.world().seat(team.world_rank(rank))),
        address_(team.is_local(rank)
                     ? found_->copies.data()[team.world_rank(rank)] + (view.data - found_->own)
                     : nullptr) {
    if (seat_.life.state() == sync::Life::ended) team.check_everyone();
  }

  [[nodiscard]] bool is_far() const noexcept { return address_ == nullptr; }
  [[nodiscard]] FarCopy far(Team& team, int rank) const noexcept {
    return {team, *found_.region, team.world_rank(rank)};
  }
  /// Null if it is on another host.
  [[nodiscard]] std::byte* address() const noexcept { return address_; }
  [[nodiscard]] Backend& backend() const noexcept { return *found_->backend; }
  void wake_owner() const noexcept { seat_.bell.ring(); }

 private:
  Found found_;
  Seat& seat_;
  std::byte* address_;
};

/// For a view of one element, of that dtype.
[[nodiscard]] Remote find_word(Team& team, const View& view, DType dtype, int rank,
                               const char* role, bool writes);

/// Throws unless the dtype has that operation.
void check_op(AtomicOp op, DType dtype);

/// Changes a word in the host's memory, and returns its earlier value.
detail::Word change_on_host(std::byte* word, const WordChange& change);

}  // namespace tensorbus::group

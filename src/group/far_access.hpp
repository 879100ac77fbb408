// One-sided operations on a rank on another host. Each is a question that the rank's bridge
// answers.
#pragma once

#include <string>
#include <string_view>

#include "group/buffer.hpp"
#include "memory/queued.hpp"

namespace tensorbus::group {

/// A region of a rank of the whole group, and this rank's own copy of it.
struct FarCopy {
  Team& team;
  const Region& region;
  int rank;
};

/// The caller has waited for the work that these follow. A put has read its source when it returns,
/// and the rank deals with it before anything that follows it.
void put_far(const FarCopy& copy, const Tensor& destination, const Tensor& source, bool waits);
void get_far(const FarCopy& copy, const Tensor& destination, const Tensor& source);
[[nodiscard]] detail::Word change_far(const FarCopy& copy, const std::byte* word,
                                      const WordChange& change);
void signal_far(const FarCopy& copy, const std::byte* word, const WordChange& change, bool waits);

/// Waits until all this rank's puts have ended. If the time runs out, the group fails.
void finish_far_puts(Team& team, Duration timeout);

/// The other side of all those.
[[nodiscard]] std::string answer_access(World& world, std::string_view question);

}  // namespace tensorbus::group

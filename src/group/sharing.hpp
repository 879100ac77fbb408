// Descriptors and memory, passed among the ranks of a collective with no keeper.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "group/call.hpp"
#include "group/loan.hpp"

namespace tensorbus::group {

/// Two steps, in which one rank gives up to 253 descriptors to some others. Each on its host gets
/// them as the result, with a null one for any that its process had no room for.
[[nodiscard]] os::Descriptors hand_over(Call& call, int giver, std::span<const int> takers,
                                        const os::Descriptors& descriptors);

/// Throws if a descriptor is null.
void check_received(const os::Descriptors& descriptors);

/// Every rank gives descriptors to every other, after an open(). `take` is called with each other
/// rank's on this host. If it throws anywhere, all ranks throw, and the group stays in order.
void share_descriptors(Call& call, const os::Descriptors& own,
                       const std::function<void(int rank, os::Descriptors)>& take);

struct Copy {
  Memory memory;
  /// Where its owner has it.
  std::uint64_t owners_address = 0;
};

/// Gives each rank's loan, mapped, or nothing for one on another host. It starts with an open(),
/// and refuses loans that differ in length or share memory.
[[nodiscard]] std::vector<Copy> share_memory(Call& call, const Loan& own);

}  // namespace tensorbus::group

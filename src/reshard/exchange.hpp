#pragma once

#include <optional>
#include <vector>

#include "group/call.hpp"
#include "reshard/request.hpp"

namespace tensorbus::resharding {

/// The whole collective. For each item, it gives the new memory, if it made any.
[[nodiscard]] std::vector<std::optional<Tensor>> exchange(group::Call& call, Items items,
                                                          const ReshardOptions& options);

}  // namespace tensorbus::resharding

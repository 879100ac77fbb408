#pragma once

#include "remote/offered.hpp"
#include "snapshot/publisher.hpp"

namespace tensorbus::remote {

/// Publishes a copy, as one part that has all the shards.
[[nodiscard]] std::uint64_t pull(detail::Offered& offered, std::shared_ptr<Publisher> publisher,
                                 const PullOptions& options);

}  // namespace tensorbus::remote

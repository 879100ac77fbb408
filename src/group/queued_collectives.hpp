// The collectives on a device. Each follows the open() that carried the locations, and only queues
// its work, between barriers of streams.
#pragma once

#include "group/locations.hpp"
#include "group/routes.hpp"

namespace tensorbus::group {

struct Ends {
  const Buffer& source;
  const Buffer& destination;
  const Locations& locations;
};

/// The last two are as for Exchange.
void queue_exchange(Call& call, const Ends& ends, const Routes& routes, bool is_personal,
                    std::int64_t longest);

void queue_reduction(Call& call, const Ends& ends, ReduceOp op, int root);

}  // namespace tensorbus::group

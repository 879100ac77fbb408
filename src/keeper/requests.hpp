#pragma once

#include <optional>

#include "base/deadline.hpp"
#include "keeper/catalog.hpp"
#include "keeper/connection.hpp"

namespace tensorbus::keeper {

/// A request that the keeper has read, and answers as soon as it can.
struct Request {
  explicit Request(Frame received);

  Frame frame;
  Deadline deadline = Deadline::never();
};

/// The reply, or nothing if the request must wait for a change or for its deadline.
[[nodiscard]] std::optional<Frame> answer(Catalog& catalog, const Hello& client,
                                          const Request& request);

}  // namespace tensorbus::keeper

// The collectives of a team that spans hosts. All data goes through the slots, of which every host
// has a copy, so what many ranks of a host need crosses to it once. The tensors may be on a device.
#pragma once

#include <optional>

#include "group/call.hpp"
#include "group/routes.hpp"

namespace tensorbus::group {

/// If there is a signature, the call is yet to be opened, and that step carries the first piece.
void exchange_across(Call& call, const Buffer& source, const Buffer& destination,
                     const Routes& routes, bool is_personal, std::int64_t longest,
                     const std::optional<Signature>& signature);

/// It opens the call. The results have the same bits as they would on one host.
void reduce_across(Call& call, const Buffer& source, const Buffer& destination,
                   const Signature& signature);

}  // namespace tensorbus::group

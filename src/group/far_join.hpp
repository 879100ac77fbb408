#pragma once

#include "group/meeting.hpp"
#include "group/registrar.hpp"

namespace tensorbus::group {

/// As meet(), for ranks that may be on several hosts. If they are not, UCX is not used.
[[nodiscard]] Group meet_across(const keeper::Directory& directory, const Arrival& own,
                                const Rendezvous& rendezvous, Deadline deadline);

}  // namespace tensorbus::group

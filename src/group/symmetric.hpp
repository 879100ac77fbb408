#pragma once

#include "group/team.hpp"

namespace tensorbus::group {

/// The region that holds a view, if every rank of the team has a copy of it.
[[nodiscard]] Found find_on_every_rank(const Team& team, const View& view);

}  // namespace tensorbus::group

#include "base/error.hpp"
#include "bus/state.hpp"
#include "group/join.hpp"

namespace tensorbus {

Group Bus::join(std::string_view name, int rank, int size, const JoinOptions& options) const {
  in_context("join", name, [&] { static_cast<void>(state_->session()); });
  return group::join(directory(), name, rank, size, options.timeout);
}

Group Bus::join(const UniqueId& id, int rank, int size, const JoinOptions& options) const {
  in_context("join", "a unique id", [&] { static_cast<void>(state_->session()); });
  return group::join(directory(), id, rank, size, options.timeout);
}

}  // namespace tensorbus

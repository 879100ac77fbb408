#include "remote/pull.hpp"

#include "bus/state.hpp"

namespace tensorbus {

std::uint64_t RemoteSnapshot::pull(const Bus& bus, const PullOptions& options) const {
  return in_context("pull", name(),
                    [&] { return remote::pull(*offered_, bus.state_->session(), options); });
}

}  // namespace tensorbus

#include "group/linking.hpp"

#include <fcntl.h>

#include <algorithm>

#include "group/far_access.hpp"

namespace tensorbus::group {
namespace {

using keeper::Connection;
using keeper::Frame;

/// A rank's death is noticed by its neighbours. In case it has none, or all die together, the first
/// rank of each host has lifelines to the first rank of the next.
bool has_lifelines_to(const std::vector<int>& hosts, int rank, int other) {
  const auto first_of = [&](int host) { return std::ranges::find(hosts, host) - hosts.begin(); };
  const int own = hosts.data()[rank];
  return rank == first_of(own) && other == first_of((own + 1) % (std::ranges::max(hosts) + 1));
}

}  // namespace

void fail_gone(int rank) { fail<PeerDied>("rank {} came, and has since died or given up", rank); }

void Linking::call_lower(const std::string& secret) {
  for (int rank = 0; rank < world_.rank(); ++rank) {
    while (!is_linked(rank)) link(call(rank, secret));
  }
}

void Linking::await_higher(net::Gate& gate) {
  Deadline next_look = Deadline::after(look_period);
  for (int rank = 0; rank < world_.size(); ++rank) {
    while (!is_linked(rank)) {
      if (deadline_.expired()) {
        fail<Timeout>("rank {} came, but has not reached this one at {}", rank,
                      gate.address().show());
      }
      check_interrupt();
      if (next_look.expired()) {
        check_there(rank);
        next_look = Deadline::after(look_period);
      }
      if (const Failure failure = world_.find_failure(); failure.cause != Cause::none)
        world_.raise(failure);
      for (os::Descriptor& socket : gate.serve(interrupt_period)) link(std::move(socket));
    }
  }
}

void Linking::build_bridge() {
  const Service service = [&world = world_](std::string_view question) {
    return answer_access(world, question);
  };
  const std::string& machine = roll_.ranks.data()[world_.rank()].machine;
  const bool is_crowded = std::ranges::count(roll_.ranks, machine, &Whereabouts::machine) >
                          std::thread::hardware_concurrency();
  world_.set_bridge(net::start_background<Bridge>(
      Dealings{world_, world_.exposures().shared_from_this(), service}, port_, std::move(wires_),
      is_crowded));
}

// A rank's gate stays open until it has all its links, and it has proved the secret to the
// registrar.
os::Descriptor Linking::call(int rank, const std::string& secret) const try {
  return net::knock(roll_.ranks.data()[rank].gate, secret, deadline_, net::IfRefused::fail);
} catch (const PeerDied&) {
  fail_gone(rank);
} catch (const PermissionDenied&) {
  fail_gone(rank);
}

void Linking::check_there(int rank) const {
  if (net::is_refused(roll_.ranks.data()[rank].gate, Deadline::after(look_period))) fail_gone(rank);
}

// The connections between two ranks are their wire's, the lower rank's lifelines, and then the
// higher rank's.
std::vector<int> Linking::owners_of_lifelines(int other) const {
  std::vector<int> owners;
  const auto [lower, higher] = std::minmax({world_.rank(), other});
  for (const auto& [from, to] : {std::pair(lower, higher), {higher, lower}}) {
    if (!has_lifelines_to(world_.spread().hosts, from, to)) continue;
    owners.insert(owners.end(), net::Lifeline::needed, from);
  }
  return owners;
}

bool Linking::is_linked(int rank) {
  return world_.is_local(rank) || (wires_.contains(rank) && lifelines_to_come_[rank].empty());
}

void Linking::link(os::Descriptor socket) {
  if (!port_) port_ = std::make_shared<net::Port>(socket.get());
  Connection control(std::move(socket), largest_control_message);
  const auto reply = control.exchange(Frame::of(Caller{roll_.team, world_.rank()}), deadline_);
  if (!reply) fail<Timeout>("a rank on another host does not answer");
  const auto [team, rank] = reply->as<Caller>();
  if (team != roll_.team || rank < 0 || rank >= world_.size() || is_linked(rank)) {
    fail<Corrupt>("a rank of another group called");
  }
  std::vector<int>& owners = lifelines_to_come_[rank];
  if (owners.empty()) {
    wires_[rank] = std::make_unique<Wire>(port_, std::move(control), deadline_);
    owners = owners_of_lifelines(rank);
    return;
  }
  os::Descriptor lifeline(::fcntl(control.socket(), F_DUPFD_CLOEXEC, 0), "dup");
  wires_[rank]->link().add_lifeline(std::move(lifeline), owners.front() == world_.rank());
  owners.erase(owners.begin());
}

}  // namespace tensorbus::group

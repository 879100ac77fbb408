// Ranks learn from the registrar where the others are, meet those on their own bus as any group
// does, and then each links itself to every rank elsewhere.
#include "group/far_join.hpp"

#include <fstream>
#include <map>

#include "group/linking.hpp"
#include "os/file.hpp"

namespace tensorbus::group {
namespace {

Whereabouts find_whereabouts(const keeper::Directory& directory, const net::Gate& gate) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat status{};
  if (::stat(directory.file(".").c_str(), &status) != 0) fail_system("cannot look at the bus");
  return {boot, text("{} {}", status.st_dev, status.st_ino), gate.address()};
}

Spread spread_of(const Roll& roll, std::string own_address) {
  Spread spread{roll.team, {}, std::move(own_address)};
  std::map<std::string, int> labels;
  for (const Whereabouts& rank : roll.ranks) {
    spread.hosts.push_back(
        labels.try_emplace(rank.machine + rank.bus, labels.size()).first->second);
  }
  return spread;
}

/// Once the roll is out, nobody can take a rank's place. So each holds a claim on its bus while it
/// joins, by which its neighbours know that it is still to be waited for.
std::string claim_of(std::string_view name, int rank, const Whereabouts& where) {
  return text("\xff{} at {} of {}", rank, where.gate.show(), name);
}

Group meet_neighbours(const keeper::Directory& directory, const Arrival& own, const Roll& roll,
                      const Spread& spread, Deadline deadline) {
  Deadline next_look = Deadline::after(look_period);
  const auto check = [&] {
    if (!next_look.expired()) return;
    for (int rank = 0; rank < own.size; ++rank) {
      if (spread.host_of(rank) != spread.host_of(own.rank)) continue;
      if (!directory.is_claimed(claim_of(own.name, rank, roll.ranks.data()[rank]))) fail_gone(rank);
    }
    next_look = Deadline::after(look_period);
  };
  return meet(directory, own, {deadline, check}, spread);
}

}  // namespace

Group meet_across(const keeper::Directory& directory, const Arrival& own,
                  const Rendezvous& rendezvous, Deadline deadline) {
  keeper::Connection registrar(net::knock(rendezvous.address, rendezvous.secret, deadline),
                               largest_control_message);
  const std::string address = net::Address::of(registrar.socket()).host;
  net::Gate gate({address}, rendezvous.secret);
  const Enrolment enrolment{own.format, rendezvous.job, own.rank, own.size,
                            find_whereabouts(directory, gate)};
  const os::Descriptor claim = directory.try_claim(claim_of(own.name, own.rank, enrolment.where));
  const Roll roll = enrol(registrar, enrolment, deadline);
  Group group = meet_neighbours(directory, own, roll, spread_of(roll, address), deadline);
  Team& team = Team::of(group);
  if (!team.spans_hosts()) return group;
  try {
    Linking linking(team.world(), roll, deadline);
    linking.call_lower(rendezvous.secret);
    linking.await_higher(gate);
    linking.build_bridge();
  } catch (...) {
    team.world().record(Cause::gave_up, own.rank);
    throw;
  }
  group.barrier({.timeout = deadline.remaining()});
  return group;
}

}  // namespace tensorbus::group

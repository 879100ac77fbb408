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

}  // namespace

Group meet_across(const keeper::Directory& directory, const Arrival& own,
                  const Rendezvous& rendezvous, Deadline deadline) {
  keeper::Connection registrar(net::knock(rendezvous.address, rendezvous.secret, deadline),
                               largest_control_message);
  const std::string address = net::Address::of(registrar.socket()).host;
  net::Gate gate({address}, rendezvous.secret);
  const Enrolment enrolment{own.format, rendezvous.job, own.rank, own.size,
                            find_whereabouts(directory, gate)};
  const Roll roll = enrol(registrar, enrolment, deadline);
  Group group = meet(directory, own, deadline, spread_of(roll, address));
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

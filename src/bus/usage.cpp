#include <algorithm>
#include <map>

#include "base/codec.hpp"
#include "bus/state.hpp"
#include "group/notice.hpp"

namespace tensorbus {
namespace {

using Versions = std::map<std::pair<std::string, std::uint64_t>, VersionUsage>;

VersionUsage& add(Versions& versions, const keeper::Status& status) {
  VersionUsage& usage = versions[{status.entry.name, status.version}];
  usage.name = status.entry.name;
  usage.version = status.version;
  const auto add_part = [&](const keeper::Entry& part) {
    const auto summary = decode<Summary>(part.summary);
    for (const auto& [device, bytes] : summary.memory) usage.memory[device] += bytes;
  };
  add_part(status.entry);
  std::ranges::for_each(status.other_parts, add_part);
  std::vector<std::int32_t> readers;
  std::ranges::set_union(usage.reader_pids, status.reader_pids, std::back_inserter(readers));
  usage.reader_pids = std::move(readers);
  return usage;
}

}  // namespace

Usage Bus::usage() const {
  const keeper::Listed listed = state_->session()->client().list();
  Versions versions;
  for (const keeper::Status& status : listed.names) {
    if (status.entry.type != keeper::Type::snapshot) continue;
    VersionUsage& usage = add(versions, status);
    if (listed.is_alive(status.entry)) usage.publisher_pid = status.entry.pid;
  }
  for (const keeper::Status& status : listed.lingering) add(versions, status).retired = true;
  Usage usage{{}, group::list_groups({directory(), keeper::Directory::IfAbsent::fail})};
  for (auto& [key, version] : versions) usage.versions.push_back(std::move(version));
  return usage;
}

}  // namespace tensorbus

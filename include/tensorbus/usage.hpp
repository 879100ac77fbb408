// Where a bus's memory is, and who keeps it there. Process ids are for people to read, and each is
// as that process sees it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tensorbus {

/// Bytes of memory, by the device's name as their owner numbers it.
using DeviceBytes = std::map<std::string, std::uint64_t, std::less<>>;

struct VersionUsage {
  std::string name;
  std::uint64_t version = 0;
  /// It has been replaced or removed, and its memory stays only for its readers.
  bool retired = false;
  /// Whole allocations, so more than its tensors' bytes.
  DeviceBytes memory{};
  /// Of part 0, unless that has gone or the version is retired.
  std::optional<std::int32_t> publisher_pid{};
  std::vector<std::int32_t> reader_pids{};
};

struct RankUsage {
  int rank = 0;
  std::int32_t pid = 0;
  /// Its own copy of the symmetric heaps, those of its teams too.
  DeviceBytes memory{};
};

struct GroupUsage {
  std::string name;
  /// Random. A failed group may still be open beside a new one of its name.
  std::uint64_t id = 0;
  int size = 0;
  /// One of its ranks has met the failure.
  bool failed = false;
  /// Those on this host that have neither left nor died, in order.
  std::vector<RankUsage> ranks{};
};

/// Both are in order of name.
struct Usage {
  std::vector<VersionUsage> versions;
  std::vector<GroupUsage> groups;
};

}  // namespace tensorbus

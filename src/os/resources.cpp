#include "os/resources.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string_view>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "os/mapping.hpp"

namespace tensorbus::os {
namespace {

namespace fs = std::filesystem;

/// The names that one version of the cgroup interface uses.
struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr CgroupFiles version_1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_active_file",
                                "total_inactive_file"};
constexpr CgroupFiles version_2{"sys/fs/cgroup", "memory.max", "memory.current", "active_file",
                                "inactive_file"};

/// The number after the key in a file of words, or with no key the file's first word.
std::optional<std::int64_t> number_in(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  std::int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

void apply_limit(MemoryRoom& room, const fs::path& group, const CgroupFiles& files) {
  const auto limit = number_in(group / files.limit);
  if (!limit || *limit >= total_memory()) return;
  // The kernel drops cached files before it kills.
  const std::int64_t cache = number_in(group / "memory.stat", files.active_cache).value_or(0) +
                             number_in(group / "memory.stat", files.inactive_cache).value_or(0);
  const std::int64_t used = number_in(group / files.usage).value_or(0) - cache;
  if (const std::int64_t left = std::max<std::int64_t>(*limit - used, 0); left < room.bytes) {
    room = {left, text("the cgroup's limit of {}", show_bytes(static_cast<std::uint64_t>(*limit)))};
  }
}

// A container may see its own group at the mount's root, under a path that names it from outside.
// Visiting every prefix of the path covers both.
void apply_limits(MemoryRoom& room, const fs::path& root, const fs::path& group,
                  const CgroupFiles& files) {
  fs::path directory = root / files.mount;
  apply_limit(room, directory, files);
  for (const fs::path& part : group.relative_path()) apply_limit(room, directory /= part, files);
}

}  // namespace

MemoryRoom memory_room(const fs::path& root) {
  const auto available = number_in(root / "proc/meminfo", "MemAvailable:");
  MemoryRoom room{available ? *available * kibibyte : total_memory(), "the host"};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    constexpr std::string_view controller = ":memory:";
    if (line.starts_with("0::")) {
      apply_limits(room, root, line.substr(3), version_2);
    } else if (const auto at = line.find(controller); at != std::string::npos) {
      apply_limits(room, root, line.substr(at + controller.size()), version_1);
    }
  }
  return room;
}

std::int64_t total_memory() noexcept { return ::sysconf(_SC_PHYS_PAGES) * page_bytes(); }

int usable_cores() noexcept {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::max(1L, ::sysconf(_SC_NPROCESSORS_ONLN)));
}

std::int64_t descriptor_limit() noexcept { return ::sysconf(_SC_OPEN_MAX); }

}  // namespace tensorbus::os

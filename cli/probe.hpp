// Looks at a bus without starting its keeper.
#pragma once

#include <filesystem>
#include <tensorbus/bus.hpp>
#include <vector>

namespace tensorbus::cli {

[[nodiscard]] bool has_keeper(const std::filesystem::path& directory);

/// What is on a bus at one moment. A keeper that a monitor started would have the monitor's limits
/// and end with its job, so one is started only to list groups, which run without.
struct Survey {
  /// An empty path is the default bus.
  explicit Survey(const std::filesystem::path& path);

  std::filesystem::path directory;
  bool is_running;
  std::vector<Listing> listings;
  Usage usage;
};

}  // namespace tensorbus::cli

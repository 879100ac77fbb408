#pragma once

#include <filesystem>
#include <string>
#include <tensorbus/group.hpp>

namespace tensorbus::group {

[[nodiscard]] Group join(const std::filesystem::path& directory, std::string_view name, int rank,
                         int size, Duration timeout);
[[nodiscard]] Group join(const std::filesystem::path& directory, const UniqueId& id, int rank,
                         int size, Duration timeout);

/// With no address, it is for ranks that share a bus.
[[nodiscard]] UniqueId make_id(const std::string& address);

}  // namespace tensorbus::group

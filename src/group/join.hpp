#pragma once

#include <filesystem>
#include <string>
#include <tensorbus/group.hpp>

namespace tensorbus::group {

[[nodiscard]] Group join(const std::filesystem::path& directory, std::string_view name, int rank,
                         int size, Duration timeout);

/// The name that an id stands for. Throws unless unique_id() made it.
[[nodiscard]] std::string name_of(const UniqueId& id);

}  // namespace tensorbus::group

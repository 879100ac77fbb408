#pragma once

#include <filesystem>
#include <vector>

namespace tensorbus::formats {

/// The files of a folder's checkpoint: model.safetensors, else its one index, else its one
/// .safetensors file or complete set of numbered shards. It never guesses between two.
[[nodiscard]] std::vector<std::filesystem::path> choose_files(const std::filesystem::path& folder);

}  // namespace tensorbus::formats

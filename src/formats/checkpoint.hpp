#pragma once

#include <filesystem>
#include <vector>

#include "formats/safetensors_header.hpp"
#include "os/descriptor.hpp"

namespace tensorbus::formats {

struct Shard {
  std::filesystem::path path;
  os::Descriptor file;
  /// In the order of their bytes. One that the index takes from another shard is left out.
  std::vector<StoredTensor> tensors;
};

/// Open files whose headers have been checked. No two tensors have the same name.
struct Checkpoint {
  /// That of all the shards. Where they disagree, the first has its way.
  Metadata metadata;
  std::vector<Shard> shards;
};

/// Opens a safetensors file, an index of shards, or a folder that holds either.
[[nodiscard]] Checkpoint open_checkpoint(const std::filesystem::path& path);

}  // namespace tensorbus::formats

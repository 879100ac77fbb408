#include "formats/checkpoint.hpp"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "formats/checkpoint_folder.hpp"
#include "formats/impostors.hpp"
#include "formats/json_document.hpp"
#include "os/file.hpp"

namespace tensorbus::formats {
namespace {

using Path = std::filesystem::path;
/// The shard of each tensor.
using Index = std::map<std::string, Path, std::less<>>;

os::Descriptor open_regular_file(const Path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (status.type() == std::filesystem::file_type::not_found &&
      std::filesystem::is_symlink(path, error)) {
    fail<NotFound>(
        "{} is a dangling symbolic link to {}; download it again, or copy or mount "
        "what the link leads to",
        quote_path(path), quote_path(std::filesystem::read_symlink(path, error)));
  }
  if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
    fail<InvalidArgument>("{} is {}, not a regular file; save the checkpoint to a file first",
                          quote_path(path),
                          std::filesystem::is_fifo(status)        ? "a pipe"
                          : std::filesystem::is_directory(status) ? "a folder"
                                                                  : "a device or a socket");
  }
  // If a pipe has taken its place since, this must still not wait for a writer.
  return os::open_file(path, O_RDONLY | O_NONBLOCK);
}

/// Only the spelling is checked: a hub's cache is made of symbolic links that leave the folder.
Path shard_path(const Path& folder, const std::string& tensor, const Json& entry) {
  const auto* name = entry.get_ptr<const std::string*>();
  if (name == nullptr || name->empty() || name->find('\0') != std::string::npos) {
    fail<Corrupt>("it gives no file name for tensor {}", quote(tensor));
  }
  const Path relative = Path(*name).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail<Corrupt>("it names {}, which is outside its folder; shards must be given relative to it",
                  quote(*name));
  }
  return folder / relative;
}

Index read_index(int descriptor, const Path& folder) {
  const std::int64_t size = os::size_of(descriptor);
  if (size > largest_header) fail<Corrupt>("it has {} bytes, too many for an index", size);
  const std::string bytes = os::read_text_at(descriptor, 0, size);
  reject_impostor(std::string_view(bytes).substr(0, signature_bytes));
  const Json document = parse_json(to_utf8(bytes));
  const auto map = document.find("weight_map");
  if (map == document.end() || !map->is_object() || map->empty()) {
    fail<Corrupt>(
        "it has no weight_map of tensors; give a .safetensors file, its index or their "
        "folder");
  }
  Index index;
  for (const auto& [tensor, entry] : map->get_ref<const Json::object_t&>()) {
    index.emplace(tensor, shard_path(folder, tensor, entry));
  }
  return index;
}

void add_shard(Checkpoint& checkpoint, const Path& path) {
  os::Descriptor file = open_regular_file(path);
  Header header = in_context("file", path.native(), [&] { return read_header(file.get()); });
  checkpoint.metadata.merge(header.metadata);
  checkpoint.shards.push_back({path, std::move(file), std::move(header.tensors)});
}

/// The index settles which of two copies counts. A tensor that it does not mention is kept, as
/// transformers keeps it.
void apply_index(Checkpoint& checkpoint, const Index& index) {
  std::set<std::string_view> found;
  for (Shard& shard : checkpoint.shards) {
    std::erase_if(shard.tensors, [&](const StoredTensor& tensor) {
      const auto entry = index.find(tensor.name);
      return entry != index.end() && entry->second != shard.path;
    });
    for (const StoredTensor& tensor : shard.tensors) found.insert(tensor.name);
  }
  for (const auto& [tensor, path] : index) {
    if (!found.contains(tensor)) {
      fail<Corrupt>(
          "it puts tensor {} in {}, which lacks it; the files may be of different "
          "revisions, so download them again",
          quote(tensor), quote_path(path.filename()));
    }
  }
}

void add_indexed_shards(Checkpoint& checkpoint, const Path& path) {
  const os::Descriptor file = open_regular_file(path);
  in_context("index", path.native(), [&] {
    const Index index = read_index(file.get(), path.parent_path());
    std::set<Path> shards;
    for (const auto& entry : index) shards.insert(entry.second);
    for (const Path& shard : shards) {
      std::error_code ignored;
      if (std::filesystem::symlink_status(shard, ignored).type() ==
          std::filesystem::file_type::not_found) {
        fail<NotFound>("its shard {} is missing; finish the download", quote_path(shard));
      }
      add_shard(checkpoint, shard);
    }
    apply_index(checkpoint, index);
  });
}

void check_names(const Checkpoint& checkpoint) {
  std::map<std::string_view, const Shard*> homes;
  for (const Shard& shard : checkpoint.shards) {
    for (const StoredTensor& tensor : shard.tensors) {
      if (const auto [home, fresh] = homes.emplace(tensor.name, &shard); !fresh) {
        fail<Corrupt>("tensor {} is in both {} and {}, and no index says which counts",
                      quote(tensor.name), quote_path(home->second->path), quote_path(shard.path));
      }
    }
  }
  if (homes.size() > limits::tensors) {
    fail<Unsupported>("it has {} tensors, and the limit is {}", homes.size(), limits::tensors);
  }
}

}  // namespace

Checkpoint open_checkpoint(const Path& path) {
  if (path.native().find('\0') != std::string::npos) {
    fail<InvalidArgument>("the path {} contains a NUL character", quote_path(path));
  }
  std::error_code ignored;
  const bool folder = std::filesystem::is_directory(path, ignored);
  Checkpoint checkpoint;
  for (const Path& file : folder ? choose_files(path) : std::vector{path}) {
    if (file.extension() == ".json") {
      add_indexed_shards(checkpoint, file);
    } else {
      add_shard(checkpoint, file);
    }
  }
  check_names(checkpoint);
  return checkpoint;
}

}  // namespace tensorbus::formats

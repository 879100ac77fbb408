#include "formats/checkpoint_folder.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

#include "base/error.hpp"

namespace tensorbus::formats {
namespace {

using Names = std::vector<std::string>;

constexpr std::string_view extension = ".safetensors";

/// Hidden files are left out: macOS puts a "._" twin beside each file that it copies.
Names list_folder(const std::filesystem::path& folder) {
  Names names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  if (error) fail_system("cannot list " + quote_path(folder), error.value());
  std::ranges::sort(names);
  return names;
}

Names ending_with(Names names, std::string_view suffix) {
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(suffix); });
  return names;
}

/// The parts of a name such as model-00002-of-00004.safetensors.
struct ShardName {
  std::string_view stem;
  std::uint32_t number = 0;
  std::uint32_t count = 0;
};

/// Takes "-123" from the end of the name.
bool take_number(std::string_view& name, std::uint32_t& number) {
  const std::size_t dash = name.rfind('-');
  if (dash == std::string_view::npos) return false;
  const char* last = name.data() + name.size();
  const auto [end, error] = std::from_chars(name.data() + dash + 1, last, number);
  name = name.substr(0, dash);
  return error == std::errc{} && end == last;
}

std::optional<ShardName> parse_shard_name(std::string_view name) {
  constexpr std::string_view joint = "-of";
  ShardName shard;
  name.remove_suffix(extension.size());
  if (!take_number(name, shard.count) || !name.ends_with(joint)) return std::nullopt;
  name.remove_suffix(joint.size());
  if (!take_number(name, shard.number)) return std::nullopt;
  shard.stem = name;
  return shard;
}

[[noreturn]] void fail_ambiguous(const std::filesystem::path& folder, const std::string& first,
                                 const std::string& second) {
  fail<InvalidArgument>(
      "{} holds more than one checkpoint, such as {} and {}; give the path of "
      "the file or index to load",
      quote_path(folder), quote(first), quote(second));
}

void check_one_whole_set(const std::filesystem::path& folder, const Names& files) {
  const std::optional<ShardName> first = parse_shard_name(files[0]);
  if (!first) {
    if (files.size() > 1) fail_ambiguous(folder, files[0], files[1]);
    return;
  }
  std::vector<std::uint32_t> numbers;
  for (const std::string& file : files) {
    const std::optional<ShardName> shard = parse_shard_name(file);
    if (!shard || shard->stem != first->stem || shard->count != first->count) {
      fail_ambiguous(folder, files[0], file);
    }
    numbers.push_back(shard->number);
  }
  std::ranges::sort(numbers);
  for (std::uint64_t number = 1; number <= first->count; ++number) {
    if (!std::ranges::binary_search(numbers, number)) {
      fail<NotFound>("{} lacks shard {} of {}; finish the download", quote_path(folder), number,
                     first->count);
    }
  }
}

[[noreturn]] void fail_without_checkpoint(const std::filesystem::path& folder, const Names& names) {
  for (const std::string_view suffix : {".bin", ".pt", ".pth", ".ckpt", ".pdparams"}) {
    if (const Names pickles = ending_with(names, suffix); !pickles.empty()) {
      fail<NotFound>(
          "{} has no .safetensors file, and tensorbus never reads a pickle such as {}; "
          "use the model's safetensors release, or convert it",
          quote_path(folder), quote(pickles[0]));
    }
  }
  if (!ending_with(names, ".gguf").empty()) {
    fail<NotFound>(
        "{} has GGUF files and no .safetensors file; use the model's safetensors release",
        quote_path(folder));
  }
  const bool hub_cache = std::ranges::binary_search(names, std::string("snapshots"));
  fail<NotFound>("{} has no .safetensors file; give {}", quote_path(folder),
                 hub_cache ? "one of the folders under its snapshots/"
                           : "the folder that holds the weights themselves");
}

}  // namespace

std::vector<std::filesystem::path> choose_files(const std::filesystem::path& folder) {
  const Names names = list_folder(folder);
  if (const std::string usual = "model.safetensors"; std::ranges::binary_search(names, usual)) {
    return {folder / usual};
  }
  const Names indexes = ending_with(names, ".safetensors.index.json");
  if (indexes.size() > 1) fail_ambiguous(folder, indexes[0], indexes[1]);
  if (indexes.size() == 1) return {folder / indexes[0]};

  const Names files = ending_with(names, extension);
  if (files.empty()) fail_without_checkpoint(folder, names);
  check_one_whole_set(folder, files);
  std::vector<std::filesystem::path> paths;
  for (const std::string& file : files) paths.push_back(folder / file);
  return paths;
}

}  // namespace tensorbus::formats

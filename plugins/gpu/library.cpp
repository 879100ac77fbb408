#include "gpu/library.hpp"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <span>
#include <string_view>

#include "common/system.hpp"

namespace tensorbus::plugin::gpu {
namespace {

std::string path_from_loader(const std::string& name, int flags) {
  void* library = ::dlopen(name.c_str(), RTLD_LAZY | flags);
  link_map* map = nullptr;
  if (library == nullptr || ::dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return {};
  return map->l_name;
}

void note_python_folder(std::string_view library, Folders& folders) {
  constexpr std::string_view suffix = "-packages/";
  const std::size_t at = library.rfind(suffix);
  if (at == std::string_view::npos) return;
  const std::string_view folder = library.substr(0, at + suffix.size() - 1);
  if (std::ranges::find(folders, folder) == folders.end()) folders.emplace_back(folder);
}

}  // namespace

std::string find_library(const std::string& name, const Folders& folders) {
  if (std::string loaded = path_from_loader(name, RTLD_NOLOAD); !loaded.empty()) return loaded;
  for (const std::string& folder : folders) {
    const auto path = std::filesystem::path(folder) / name;
    if (::access(path.c_str(), R_OK) == 0) return std::filesystem::absolute(path);
  }
  return path_from_loader(name, 0);
}

void* open_library(const std::string& path) {
  if (void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  throw Failure(TB_UNSUPPORTED, ::dlerror());
}

std::string identify_library(const std::string& path) {
  std::error_code absent;
  return identify_file(std::filesystem::canonical(path, absent));
}

Folders loader_folders() {
  void* program = ::dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  if (::dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  // The entries, and then their text, follow the first element.
  std::vector<Dl_serinfo> search((sizes.dls_size / sizeof sizes) + 1, sizes);
  if (::dlinfo(program, RTLD_DI_SERINFO, search.data()) != 0) return {};
  Folders folders;
  for (const Dl_serpath& entry : std::span(&search[0].dls_serpath[0], sizes.dls_cnt)) {
    folders.emplace_back(entry.dls_name);
  }
  return folders;
}

Folders python_folders() {
  Folders folders;
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* found) {
        return guarded([&] { note_python_folder(info->dlpi_name, *static_cast<Folders*>(found)); });
      },
      &folders);
  return folders;
}

}  // namespace tensorbus::plugin::gpu

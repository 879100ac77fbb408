// Finding and opening the vendors' libraries.
#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "common/boundary.hpp"

namespace tensorbus::plugin::gpu {

using Folders = std::vector<std::string>;

/// The path of the library with that soname, or nothing. One that is loaded already comes first,
/// then the folders, then the loader's own search, which alone has to load it to tell.
[[nodiscard]] std::string find_library(const std::string& name, const Folders& folders);

[[nodiscard]] void* open_library(const std::string& path);

/// Text that changes when the file is replaced, and not with the links that lead to it.
[[nodiscard]] std::string identify_library(const std::string& path);

/// $LD_LIBRARY_PATH and the system's folders.
[[nodiscard]] Folders loader_folders();

/// The site-packages folders from which this process has loaded anything.
[[nodiscard]] Folders python_folders();

template <class Function>
bool find_symbol(void* library, const std::string& name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name.c_str()));
  return function != nullptr;
}

template <class Function>
void require_symbol(void* library, const std::string& name, Function& function) {
  if (!find_symbol(library, name, function)) throw Failure(TB_UNSUPPORTED, ::dlerror());
}

}  // namespace tensorbus::plugin::gpu

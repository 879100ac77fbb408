#pragma once

#include <cstdint>
#include <filesystem>
#include <tuple>

#include "memory/segment.hpp"

namespace tensorbus::fastdeploy {

struct ExportRecord {
  std::uint64_t unused = 0;
  IpcHandle handle{};

  static auto fields(auto& self) { return std::tie(self.unused, self.handle); }
};

/// Throws unless the file is this user's, and a whole record that has been filled in.
[[nodiscard]] IpcHandle read_handle(const std::filesystem::path& path);

}  // namespace tensorbus::fastdeploy

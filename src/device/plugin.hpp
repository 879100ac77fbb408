#pragma once

#include <tensorbus/plugin.h>

#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "device/backend.hpp"

namespace tensorbus {

/// One file of a plugin folder. Loading it starts no driver, and never throws: a plugin that is
/// broken, or was not built, has a problem() instead.
class Plugin : Immovable {
 public:
  explicit Plugin(const std::filesystem::path& path);

  [[nodiscard]] const std::string& type() const noexcept { return type_; }
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] bool loaded() const noexcept { return table_.size != 0; }
  [[nodiscard]] const tb_plugin& table() const noexcept { return table_; }

  /// Starts the driver on first use.
  [[nodiscard]] const std::vector<Backend*>& backends();
  /// Why backends() is empty.
  [[nodiscard]] const std::string& problem() const noexcept { return problem_; }

 private:
  void start();

  std::filesystem::path path_;
  std::string type_;
  tb_plugin table_{};
  std::string problem_;
  std::once_flag started_;
  std::vector<Backend*> backends_;
};

}  // namespace tensorbus

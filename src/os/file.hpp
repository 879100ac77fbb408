#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/immovable.hpp"
#include "os/descriptor.hpp"

namespace tensorbus::os {

/// Files that it creates are private to the user.
[[nodiscard]] Descriptor open_file(const std::filesystem::path& path, int flags);
[[nodiscard]] Descriptor create_memory_file(const char* label, std::int64_t bytes);

/// A path that leads to the open file, whatever has become of its name.
[[nodiscard]] std::filesystem::path path_of(int descriptor);
/// A new open file description, with its own access mode and its own locks.
[[nodiscard]] Descriptor reopen(int descriptor, int flags);

[[nodiscard]] struct stat status_of(int descriptor);
[[nodiscard]] inline std::int64_t size_of(int descriptor) { return status_of(descriptor).st_size; }

/// Fills the buffer, or throws Corrupt if the file ends first.
void read_at(int descriptor, std::int64_t offset, std::span<std::byte> buffer);
[[nodiscard]] std::string read_text_at(int descriptor, std::int64_t offset, std::int64_t bytes);
void write_at(int descriptor, std::int64_t offset, std::span<const std::byte> bytes);
void write_at(int descriptor, std::int64_t offset, std::string_view bytes);

/// A file that appears under its name whole, or not at all.
class AtomicFile : Immovable {
 public:
  AtomicFile(std::filesystem::path path, mode_t mode);
  ~AtomicFile();

  [[nodiscard]] int get() const noexcept { return file_.get(); }
  /// Replaces whatever had the name.
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  Descriptor file_;
  bool named_ = false;
};

/// The folder of the plugins and the keeper, beside the file that holds this code.
[[nodiscard]] const std::filesystem::path& private_directory();

/// Never zero.
[[nodiscard]] std::uint64_t random_id();

}  // namespace tensorbus::os

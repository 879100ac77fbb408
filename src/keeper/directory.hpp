#pragma once

#include <filesystem>
#include <string_view>
#include <utility>

#include "os/descriptor.hpp"

namespace tensorbus::keeper {

/// The absolute path of a bus. An empty one stands for the default.
[[nodiscard]] std::filesystem::path resolve_directory(const std::filesystem::path& path);

/// A bus's directory, opened and found to be private to this user.
class Directory {
 public:
  static constexpr const char* socket_name = "socket";

  enum class IfAbsent : std::uint8_t { create, fail };

  Directory(const std::filesystem::path& path, IfAbsent if_absent);
  /// From another's duplicate().
  explicit Directory(os::Descriptor descriptor) noexcept : descriptor_(std::move(descriptor)) {}

  /// A short path to one of its files, which fits a socket address however long the directory's is.
  [[nodiscard]] std::filesystem::path file(const char* name) const;
  [[nodiscard]] std::filesystem::path socket() const { return file(socket_name); }
  /// Only stopping a bus removes its socket: a keeper that was killed leaves it.
  [[nodiscard]] bool has_socket() const;

  /// The keeper's lock, held until this object goes. Cleaners of /tmp skip a directory that has it.
  [[nodiscard]] bool try_lock() const;
  /// It shares the lock, which then lasts until both are closed.
  [[nodiscard]] os::Descriptor duplicate() const;

  /// The right to make a name, held until the result is closed or its process dies. Closed if
  /// someone else has it. It does not involve the keeper, and so outlives it.
  [[nodiscard]] os::Descriptor try_claim(std::string_view name) const;
  [[nodiscard]] bool is_claimed(std::string_view name) const;

 private:
  [[nodiscard]] os::Descriptor open_claims() const;

  os::Descriptor descriptor_;
};

}  // namespace tensorbus::keeper

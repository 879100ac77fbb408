// How groups are listed, though they use no keeper. Each rank writes a record in a slot of the file
// "groups" in the bus's directory. A slot counts only while it is locked, so a kill leaves nothing.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tensorbus/usage.hpp>
#include <tuple>
#include <vector>

#include "base/immovable.hpp"
#include "keeper/directory.hpp"

namespace tensorbus::group {

/// One rank's record. It is only there to be seen, so a failure to write it is only logged.
class Notice : public std::enable_shared_from_this<Notice>, Immovable {
 public:
  static constexpr std::int64_t slot_bytes = 2048;

  /// In its slot it is encoded as a string, and followed by that string's fingerprint.
  struct Contents {
    static constexpr std::uint32_t current_format = 1;

    std::uint32_t format = current_format;
    std::string name{};
    std::uint64_t group = 0;
    std::int32_t rank = 0;
    std::int32_t size = 0;
    std::int32_t pid = 0;
    bool failed = false;
    DeviceBytes memory{};

    static auto fields(auto& self) {
      return std::tie(self.format, self.name, self.group, self.rank, self.size, self.pid,
                      self.failed, self.memory);
    }
  };

  explicit Notice(Contents contents) : contents_(std::move(contents)) {}

  void post(const keeper::Directory& directory) noexcept;
  void take_down() noexcept;
  void mark_failed() noexcept;
  /// Shows the memory for as long as the result lasts.
  [[nodiscard]] std::shared_ptr<const void> count(const std::string& device, std::int64_t bytes);

 private:
  /// It needs the process lock, which guards the rest.
  void write() const noexcept;

  Contents contents_;
  os::Descriptor file_;
  std::int64_t slot_ = 0;
};

[[nodiscard]] std::vector<GroupUsage> list_groups(const keeper::Directory& directory);

}  // namespace tensorbus::group

#pragma once

#include <tensorbus/plugin.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <tensorbus/device.hpp>

#include "base/immovable.hpp"
#include "os/fork.hpp"

namespace tensorbus {

using Uuid = std::array<std::uint8_t, 16>;

[[nodiscard]] std::string show_uuid(const Uuid& uuid);

/// A structure of the plugin ABI, zeroed and with its size set.
template <class Structure>
[[nodiscard]] Structure sized() noexcept {
  Structure structure{};
  structure.size = sizeof structure;
  return structure;
}

/// Throws the error that fits a plugin's status.
[[noreturn]] void fail_plugin(const tb_plugin& table, tb_status status, const std::string& subject);

namespace detail {

/// One device, the host included, behind its plugin's table. It lasts as long as the process.
class Backend : Immovable {
 public:
  Backend(const tb_plugin& table, std::int32_t index, std::string name);

  [[nodiscard]] static Backend& of(Device device) noexcept { return *device.backend_; }
  [[nodiscard]] Device device() noexcept { return Device(this); }

  [[nodiscard]] const tb_plugin& table() const noexcept { return table_; }
  [[nodiscard]] std::int32_t index() const noexcept { return index_; }
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] bool is_host() const noexcept { return host_; }
  [[nodiscard]] const Uuid& uuid() const noexcept { return uuid_; }
  [[nodiscard]] const DeviceProperties& properties() const noexcept { return properties_; }
  [[nodiscard]] std::int64_t granularity() const noexcept { return granularity_; }

  /// False in the forked child of a process that had used this accelerator.
  [[nodiscard]] bool usable_here() const noexcept;

  /// Calls an entry of the table on this device, and gives its status.
  template <class Entry, class... Arguments>
  [[nodiscard]] tb_status attempt(Entry tb_plugin::* entry, Arguments... arguments) {
    enter(table_.*entry != nullptr);
    return (table_.*entry)(index_, arguments...);
  }

  /// The same, throwing on failure.
  template <class Entry, class... Arguments>
  void call(Entry tb_plugin::* entry, Arguments... arguments) {
    check(attempt(entry, arguments...));
  }

  /// For destructors. A forked child leaves its parent's resources alone.
  template <class Entry, class... Arguments>
  void release(Entry tb_plugin::* entry, Arguments... arguments) noexcept {
    if (usable_here() && (table_.*entry)(index_, arguments...) != TB_OK) log_failure();
  }

  void check(tb_status status) const {
    if (status != TB_OK) fail_plugin(table_, status, name_);
  }

 private:
  void enter(bool entry_exists);
  void log_failure() const noexcept;

  const tb_plugin& table_;
  std::int32_t index_;
  std::string name_;
  bool host_;
  Uuid uuid_{};
  DeviceProperties properties_;
  std::int64_t granularity_ = 0;
  os::Birthplace first_use_;  // set before used_
  std::atomic<bool> used_{false};
};

}  // namespace detail

using detail::Backend;

}  // namespace tensorbus

#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <vector>

namespace tensorbus {

namespace detail {
class Backend;
}

struct DeviceProperties {
  std::string model;
  /// The same in every process, however each numbers its devices.
  std::string uuid;
  std::uint64_t memory_bytes = 0;
};

/// The host or one accelerator. Copies are cheap and stay valid for the life of the process.
class TB_API Device {
 public:
  /// The host.
  Device();
  /// "cpu", "cuda:1", or "cuda" for this thread's current one.
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}

  [[nodiscard]] const std::string& name() const noexcept;
  [[nodiscard]] std::string_view type() const noexcept;
  [[nodiscard]] int index() const noexcept;
  [[nodiscard]] bool is_host() const noexcept;
  [[nodiscard]] const DeviceProperties& properties() const;
  /// What can be allocated now. On the host this respects the cgroup's limit.
  [[nodiscard]] std::uint64_t free_bytes() const;
  /// Waits for all work that this process has queued on the device.
  void synchronize() const;

  friend bool operator==(const Device&, const Device&) = default;

 private:
  friend class detail::Backend;
  explicit Device(detail::Backend* backend) noexcept : backend_(backend) {}

  detail::Backend* backend_;
};

/// A queue of work on a device.
class TB_API Stream {
 public:
  /// Borrows the vendor's stream, such as a cudaStream_t. Null is the device's default stream.
  explicit Stream(Device device, void* handle = nullptr) noexcept;
  /// A new stream, destroyed with its last copy.
  [[nodiscard]] static Stream create(Device device);

  [[nodiscard]] Device device() const noexcept { return device_; }
  [[nodiscard]] void* handle() const noexcept { return handle_.get(); }
  void synchronize() const;

 private:
  Device device_;
  std::shared_ptr<void> handle_;
};

/// What became of one plugin: the devices that it offers, or why it has none.
struct PluginStatus {
  std::string name;
  /// Empty if it is built in, or was not built.
  std::filesystem::path path;
  std::vector<Device> devices;
  std::string problem;
};

[[nodiscard]] inline Device device(std::string_view name) { return name; }

/// The host and every accelerator. This starts each vendor's driver.
[[nodiscard]] TB_API std::vector<Device> devices();
[[nodiscard]] TB_API std::vector<PluginStatus> plugins();

}  // namespace tensorbus

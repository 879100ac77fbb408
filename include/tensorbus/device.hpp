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

class Module;

/// What a device may offer beyond memory, copies, streams and events.
enum class Capability : std::uint8_t {
  /// Memory that other processes can map. Without it, snapshots travel by copies.
  sharing,
  /// Memory from the vendor's own allocator can be published with no copy.
  exporting,
  /// Host memory that copies reach at full speed.
  pinned_memory,
  /// A pointer tells which device it is on.
  pointer_queries,
  /// All queued work can be awaited without blocking the device.
  device_events,
  kernels,
  /// Compiled modules are kept on disk.
  module_cache,
  /// The vendor's pass may rewrite each kernel's source.
  source_pass,
  /// Kernels can write the host's memory, which is how they send tokens.
  host_access,
  /// A stream can wait for another process's, which is how groups work on it.
  stream_flags,
  /// Kernels can reach the memory of other devices of its type, where there is a path.
  peer_access,
};

/// The enumerator's name.
[[nodiscard]] TB_API std::string_view to_string(Capability capability) noexcept;

struct DeviceProperties {
  std::string model;
  /// The same in every process, however each numbers its devices.
  std::string uuid;
  std::uint64_t memory_bytes = 0;

  /// The rest are zero on a device without kernels. This counts static and dynamic memory together.
  std::uint64_t max_shared_bytes_per_block = 0;
  std::uint32_t max_threads_per_block = 0;
  std::uint32_t max_threads_per_multiprocessor = 0;
  std::uint32_t max_blocks_per_multiprocessor = 0;
  std::uint32_t multiprocessor_count = 0;
  std::array<std::uint32_t, 3> max_grid{};
  std::array<std::uint32_t, 3> max_block{};
  std::uint32_t warp_width = 0;
};

struct CompileOptions {
  /// For the device's compiler, a word each. All of them take -DNAME=VALUE.
  std::vector<std::string> options{};
  /// What the compiler's log calls the source.
  std::string name = "kernel";
  /// Whether the cache on disk is read and written.
  bool cache = true;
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
  [[nodiscard]] std::vector<Capability> capabilities() const;
  [[nodiscard]] bool supports(Capability capability) const noexcept;
  /// What can be allocated now. On the host this respects the cgroup's limit.
  [[nodiscard]] std::uint64_t free_bytes() const;
  /// Waits for all work that this process has queued on the device.
  void synchronize() const;
  /// Makes this the device that its bare type, such as "cuda", names on this thread. The vendor's
  /// own API follows, where it has a current device.
  void make_current() const;

  /// Compiles and loads source in the kernel dialect. See kernel.hpp.
  [[nodiscard]] Module compile(std::string_view source, const CompileOptions& options = {}) const;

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

#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/device.hpp>
#include <tensorbus/dtype.hpp>
#include <tensorbus/tensor.hpp>
#include <type_traits>
#include <variant>

namespace tensorbus {

namespace detail {
class LoadedKernel;
class LoadedModule;
}  // namespace detail

/// The size of a grid, in blocks, or of a block, in threads.
struct Dim3 {
  constexpr Dim3(std::int64_t along_x = 1, std::int64_t along_y = 1,
                 std::int64_t along_z = 1) noexcept
      : x(along_x), y(along_y), z(along_z) {}

  std::int64_t x, y, z;
};

/// One argument of a launch. It only refers to a tensor or a structure, as a string_view does.
class Argument {
 public:
  /// Another library's contiguous tensor. It is checked as a Tensor is.
  struct Buffer {
    void* address;
    Device device;
    DType dtype;
    bool writable;
  };

  /// A number becomes its parameter's type, unless that would change an integer or drop a
  /// fraction. Where the device cannot tell the type, it is passed as `dtype`.
  struct Number {
    std::variant<std::int64_t, std::uint64_t, double> value;
    std::optional<DType> dtype{};
  };

  using Value =
      std::variant<const Tensor*, Buffer, Number, const void*, std::span<const std::byte>>;

  /// A pointer to its first element. It must be contiguous and on the kernel's device.
  Argument(const Tensor& tensor) noexcept : value_(&tensor) {}
  Argument(Buffer buffer) noexcept : value_(buffer) {}
  Argument(Number number) noexcept : value_(number) {}

  template <class T>
    requires std::is_arithmetic_v<T>
  Argument(T number) noexcept : value_(Number{Wide<T>(number), dtype_of<T>}) {}

  /// An address, which is not checked.
  Argument(const void* address) noexcept : value_(address) {}
  Argument(std::nullptr_t) noexcept : value_(static_cast<const void*>(nullptr)) {}

  /// The bytes of a parameter that is passed by value.
  explicit Argument(std::span<const std::byte> bytes) noexcept : value_(bytes) {}

  template <class Structure>
    requires std::is_trivially_copyable_v<Structure>
  [[nodiscard]] static Argument bytes_of(const Structure& structure) noexcept {
    return Argument(std::span<const std::byte>(std::as_bytes(std::span(&structure, 1))));
  }

  [[nodiscard]] const Value& value() const noexcept { return value_; }

 private:
  template <class T>
  using Wide =
      std::conditional_t<std::is_floating_point_v<T>, double,
                         std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>;

  Value value_;
};

struct LaunchOptions {
  /// The size of each block's TB_DYNAMIC_SHARED memory.
  std::int64_t shared_bytes = 0;
  /// If absent, the device's default stream.
  std::optional<Stream> stream{};
};

/// A kernel of a module, which it keeps loaded. Any thread may launch it.
class TB_API Kernel {
 public:
  [[nodiscard]] const std::string& name() const noexcept;
  [[nodiscard]] Device device() const noexcept;
  /// The device's limit, or less if the kernel needs many registers.
  [[nodiscard]] std::uint32_t max_threads_per_block() const noexcept;

  /// Checks the launch and queues it. On the host, it has ended when this returns. A grid with no
  /// blocks does nothing.
  void launch(Dim3 grid, Dim3 block, std::span<const Argument> arguments,
              const LaunchOptions& options = {}) const;
  void launch(Dim3 grid, Dim3 block, std::initializer_list<Argument> arguments = {},
              const LaunchOptions& options = {}) const {
    launch(grid, block, std::span(arguments), options);
  }

 private:
  friend class Module;
  explicit Kernel(std::shared_ptr<const detail::LoadedKernel> loaded) noexcept
      : loaded_(std::move(loaded)) {}

  std::shared_ptr<const detail::LoadedKernel> loaded_;
};

/// Compiled source, loaded on one device. It is unloaded after its last copy and its last kernel
/// have gone, and the work queued by then has ended.
class TB_API Module {
 public:
  [[nodiscard]] Kernel kernel(std::string_view name) const;
  [[nodiscard]] Device device() const noexcept;
  /// The compiler's warnings.
  [[nodiscard]] const std::string& log() const noexcept;
  /// Whether it came from the cache on disk.
  [[nodiscard]] bool cached() const noexcept;

 private:
  friend class Device;
  explicit Module(std::shared_ptr<const detail::LoadedModule> loaded) noexcept
      : loaded_(std::move(loaded)) {}

  std::shared_ptr<const detail::LoadedModule> loaded_;
};

}  // namespace tensorbus

#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tensorbus/kernel.hpp>

#include "device/module.hpp"

namespace tensorbus {

struct LaunchShape {
  Dim3 grid;
  Dim3 block;
  std::int64_t shared_bytes = 0;
  void* stream = nullptr;
};

/// A launch's arguments as the plugin ABI takes them.
struct PackedArguments {
  std::size_t count = 0;
  void* const* values = nullptr;
  const std::size_t* bytes = nullptr;
  const tb_parameter_kind* kinds = nullptr;
};

namespace detail {

/// The inside of a Kernel.
class LoadedKernel : Immovable {
 public:
  LoadedKernel(std::shared_ptr<const LoadedModule> module, std::string name);

  [[nodiscard]] Backend& backend() const noexcept { return module_->backend(); }
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] std::uint32_t max_threads_per_block() const noexcept { return most_threads_; }
  /// Absent if the plugin cannot tell.
  [[nodiscard]] std::optional<std::span<const tb_parameter>> parameters() const noexcept;

  /// Checks the shape, but not the arguments.
  void launch(const LaunchShape& shape, const PackedArguments& arguments) const;

  /// For the library's own kernels, whose parameters have exactly these types.
  template <class... Values>
  void launch_values(const LaunchShape& shape, Values... values) const {
    const std::array<void*, sizeof...(Values)> addresses{&values...};
    constexpr std::array bytes{sizeof(Values)...};
    constexpr std::array<tb_parameter_kind, sizeof...(Values)> kinds{
        (std::is_pointer_v<Values> ? TB_PARAMETER_POINTER : TB_PARAMETER_VALUE)...};
    launch(shape, {addresses.size(), addresses.data(), bytes.data(), kinds.data()});
  }

 private:
  void check_shape(const LaunchShape& shape) const;

  std::shared_ptr<const LoadedModule> module_;
  std::string name_;
  tb_kernel_info info_ = sized<tb_kernel_info>();
  std::uint32_t most_threads_;
};

}  // namespace detail

using detail::LoadedKernel;

}  // namespace tensorbus

#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/immovable.hpp"
#include "device/backend.hpp"

namespace tensorbus {
namespace detail {

/// Source in the kernel dialect, compiled and loaded for one device.
class LoadedModule : Immovable {
 public:
  /// Throws Unsupported if the device has no compiler here.
  LoadedModule(Backend& backend, std::string_view source, const CompileOptions& options);

  [[nodiscard]] Backend& backend() const noexcept { return backend_; }
  [[nodiscard]] void* handle() const noexcept { return handle_; }
  [[nodiscard]] const std::string& log() const noexcept { return log_; }
  [[nodiscard]] bool cached() const noexcept { return cached_; }

 private:
  void load(std::string_view image);
  [[nodiscard]] bool try_load(std::string_view image);

  Backend& backend_;
  void* handle_ = nullptr;
  std::shared_ptr<const void> owner_;
  std::string log_;
  bool cached_ = false;
};

}  // namespace detail

using detail::LoadedModule;

}  // namespace tensorbus

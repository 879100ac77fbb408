#pragma once

#include <string>
#include <string_view>

#include "base/immovable.hpp"
#include "device/backend.hpp"

namespace tensorbus {

/// Source in the kernel dialect, compiled and loaded for one device.
class Module : Immovable {
 public:
  /// Throws Unsupported if the device has no compiler here.
  Module(Backend& backend, std::string_view source);
  ~Module();

  /// Valid for as long as the module.
  [[nodiscard]] void* kernel(const char* name) const;

 private:
  Backend& backend_;
  void* handle_ = nullptr;
};

}  // namespace tensorbus

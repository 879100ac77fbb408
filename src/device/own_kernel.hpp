#pragma once

#include <optional>
#include <string>

#include "device/kernel.hpp"

namespace tensorbus {

struct OwnKernel {
  std::optional<LoadedKernel> loaded;
  /// Why the device has none.
  std::string absence;
};

/// One of the library's kernels, loaded on first use and kept for the life of the process.
[[nodiscard]] const OwnKernel& own_kernel(Backend& backend, const char* source, const char* name);

}  // namespace tensorbus

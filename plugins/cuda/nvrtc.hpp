#pragma once

#include "gpu/compiler.hpp"

namespace tensorbus::plugin::gpu {

/// The dialect's primitives on CUDA. The build embeds it.
extern const char* const cuda_runtime_text;

/// The newest that the driver can serve: it cannot load the work of a later major version.
[[nodiscard]] Toolchain find_nvrtc(int driver_major);

}  // namespace tensorbus::plugin::gpu

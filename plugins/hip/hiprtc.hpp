#pragma once

#include "gpu/compiler.hpp"
#include "gpu/library.hpp"

namespace tensorbus::plugin::gpu {

/// The dialect's primitives on HIP. The build embeds it.
extern const char* const hip_runtime_text;

/// Where ROCm's libraries may be.
[[nodiscard]] Folders rocm_folders();

/// The one of that major version of HIP.
[[nodiscard]] Toolchain find_hiprtc(int major);

}  // namespace tensorbus::plugin::gpu

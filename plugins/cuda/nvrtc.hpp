#pragma once

#include <tensorbus/plugin.h>

#include <string>

namespace tensorbus::plugin::cuda {

struct CompileTarget {
  /// The 90 of sm_90.
  int architecture = 0;
  /// A driver cannot load what a compiler of a later major version makes.
  int driver_major = 0;
};

/// Compiles with NVRTC, which is found and loaded on first use.
[[nodiscard]] std::string compile_cubin(const char* source, CompileTarget target,
                                        const tb_sink* log);

}  // namespace tensorbus::plugin::cuda

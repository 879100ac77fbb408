// Kernels are compiled for the host, by the system's C++ compiler, to a shared object.
#pragma once

#include <tensorbus/plugin.h>

#include <cstddef>
#include <cstdint>

namespace tensorbus::plugin::sim {

/// For each kernel, an image exports one of these under the prefix and the kernel's name.
struct KernelRecord {
  std::size_t parameter_count;
  const std::size_t* parameter_bytes;
  /// Runs every thread of every block, one after another.
  void (*run)(const std::uint32_t* grid, const std::uint32_t* block, void* const* arguments);
};

inline constexpr const char* record_prefix = "tb_sim_record_";

const char* runtime_source() noexcept;
void compile(std::int32_t device, const char* source, const tb_sink* image, const tb_sink* log);

}  // namespace tensorbus::plugin::sim

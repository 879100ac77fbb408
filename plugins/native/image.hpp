// Loads and runs what compiler.hpp makes.
#pragma once

#include <tensorbus/plugin.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/system.hpp"

namespace tensorbus::plugin::native {

/// Has the layout of block.h's tb_job.
struct BlockJob {
  std::array<std::uint32_t, 3> block_index, block_count, block_size;
  void* const* arguments;
  void* shared;
  std::byte* stacks;
  std::uint64_t stack_bytes;
};

/// An image exports one for each kernel.
struct KernelRecord {
  bool (*run_block)(const BlockJob* job);
  std::uint32_t parameter_count;
  /// The others follow it.
  tb_parameter first_parameter;
};

/// Fills in the limits of kernels that run as host code.
void describe_limits(tb_device_properties* properties);

/// A TB_SHARED variable, under a mangled name that includes its kernel's.
struct Variable {
  std::string symbol;
  std::uint64_t bytes;
};

class Image {
 public:
  explicit Image(std::string_view bytes);
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image();

  /// Describes the kernel's parameters too.
  [[nodiscard]] const KernelRecord& find(const char* name, tb_kernel_info* info) const;

 private:
  std::vector<Variable> shared_variables_;
  void* library_;
};

/// A launch with its own copy of the arguments.
class Launch {
 public:
  Launch(const KernelRecord& kernel, const tb_launch& launch);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  [[nodiscard]] std::uint64_t blocks() const noexcept;
  /// Runs some of the blocks. Several threads may call this at once.
  void run(std::uint64_t first, std::uint64_t count) const;

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  const KernelRecord& kernel_;
  BlockJob job_{};
  std::vector<std::vector<Line>> values_;
  std::vector<void*> arguments_;
};

}  // namespace tensorbus::plugin::native

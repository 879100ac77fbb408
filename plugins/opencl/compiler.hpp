#pragma once

#include <cstdint>
#include <string>

#include "opencl/devices.hpp"

namespace tensorbus::plugin::opencl {

/// What the device's compiler is given.
struct Source {
  Device& device;
  std::string text;
  std::string options;

  [[nodiscard]] Owned<cl_program> build(const tb_sink* log) const;
};

void runtime_source(std::int32_t device, const tb_sink* source);
void identify_compiler(std::int32_t device, const tb_sink* identity);
void compile(std::int32_t device, const tb_compilation* compilation);

}  // namespace tensorbus::plugin::opencl

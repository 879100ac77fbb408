#pragma once

#include <tensorbus/plugin.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tensorbus::plugin::opencl {

/// The kind of a parameter that points to local memory. It is the launch's shared memory, and takes
/// no argument.
inline constexpr tb_parameter_kind local_parameter = 255;

/// The parameters of each kernel, by its name in the program.
using Signatures = std::map<std::string, std::vector<tb_parameter>, std::less<>>;

/// A compiled module. OpenCL tells a kernel's parameters only if it has the source, so they travel
/// beside the driver's binary.
struct Image {
  Signatures signatures;
  std::string binary;

  [[nodiscard]] static Image read(std::string_view bytes);
  void write_to(const tb_sink* sink) const;
};

}  // namespace tensorbus::plugin::opencl

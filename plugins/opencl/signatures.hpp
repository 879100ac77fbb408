#pragma once

#include "opencl/compiler.hpp"
#include "opencl/image.hpp"

namespace tensorbus::plugin::opencl {

/// The program was built from that source.
[[nodiscard]] Signatures signatures_of(cl_program program, const Source& source);

}  // namespace tensorbus::plugin::opencl

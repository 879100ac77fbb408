#pragma once

#include <string_view>
#include <tensorbus/dtype.hpp>

namespace tensorbus::formats {

/// Reads a name such as "BF16". Throws Unsupported for one that is unknown.
[[nodiscard]] DType dtype_from_safetensors(std::string_view name);
/// Throws Unsupported for a dtype that the format lacks.
[[nodiscard]] std::string_view dtype_to_safetensors(DType dtype);

}  // namespace tensorbus::formats

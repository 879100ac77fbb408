#pragma once

#include <tensorbus/plugin.h>

#include <optional>
#include <string_view>
#include <vector>

namespace tensorbus::plugin::gpu {

using Parameters = std::vector<tb_parameter>;

/// A TB_KERNEL's symbol is its name after this.
inline constexpr std::string_view kernel_prefix = "tb_kernel_";

/// Reads the record that TB_KERNEL leaves in an image. Nothing if no TB_KERNEL has that name.
[[nodiscard]] std::optional<Parameters> recorded_parameters(std::string_view image,
                                                            std::string_view kernel);

}  // namespace tensorbus::plugin::gpu

// Kernels for the host and for sim: the system's C++ compiler makes a shared object of them.
#pragma once

#include <tensorbus/plugin.h>

#include <string>
#include <string_view>

namespace tensorbus::plugin::native {

/// The build embeds it.
extern const char* const runtime_text;

/// The flags come before the user's options.
void compile(const tb_compilation& compilation, std::string_view flags);

/// Runs no program, because that would take longer than loading a cached module.
[[nodiscard]] std::string compiler_identity(std::string_view flags);

}  // namespace tensorbus::plugin::native

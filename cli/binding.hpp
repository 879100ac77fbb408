#pragma once

#include <vector>

namespace tensorbus::cli {

/// The kernel's numbers for hardware threads.
using Processors = std::vector<unsigned>;

/// Divides what this process may run on into a share for each rank. Two shares have parts of one
/// core only if there are more ranks than cores.
[[nodiscard]] std::vector<Processors> divide_processors(int ranks);

/// Confines this process, and what it starts. Sets errno if it fails.
[[nodiscard]] bool bind_to(const Processors& processors);

}  // namespace tensorbus::cli

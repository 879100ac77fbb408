#pragma once

#include <functional>
#include <string>

namespace tensorbus::cli {

struct Outcome {
  bool ok = false;
  /// What the body returned, or why it failed.
  std::string detail;
  /// What it wrote to standard output and standard error.
  std::string log;
};

/// Runs the body in a child process, so that a driver's crash or hang is a result like any other.
/// The caller must not have used an accelerator: none works in the child of a process that has.
[[nodiscard]] Outcome run_isolated(const std::function<std::string()>& body);

}  // namespace tensorbus::cli

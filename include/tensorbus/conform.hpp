#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/wait.hpp>
#include <vector>

namespace tensorbus {

enum class Verdict : std::uint8_t {
  passed,
  failed,
  not_offered,
  /// A check that it stands on has failed.
  not_run,
};

struct CheckResult {
  /// A Capability's name, or one that every device has, such as "memory".
  std::string capability;
  std::string check;
  Verdict verdict = Verdict::not_run;
  std::string detail;
};

struct ConformOptions {
  /// Capabilities such as "memory", or checks such as "kernels/maths". If empty, all.
  std::vector<std::string> only{};
  /// For each check.
  Duration timeout = std::chrono::minutes(3);
};

/// Checks that a device keeps the promises of plugin.h and of the kernel dialect. The checks run in
/// forked processes, where a crash or a hang is a failure like any other, so call this before the
/// program starts a thread or a driver.
[[nodiscard]] TB_API std::vector<CheckResult> conform(std::string_view device,
                                                      const ConformOptions& options = {});

}  // namespace tensorbus

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tensorbus/kernel.hpp>

#include "conform/child.hpp"

namespace tensorbus::conformance {

class Rig;

/// The part of a check that runs in the second process.
using Errand = void (*)(Rig& rig, const Message& message);

/// What the checks of one process share. It forks the second process, so it comes before any
/// driver.
class Session : Immovable {
 public:
  Session(std::string device, std::filesystem::path folder);

  [[nodiscard]] Device device() const { return device_; }
  /// Temporary, and private to this run.
  [[nodiscard]] const std::filesystem::path& folder() const noexcept { return folder_; }
  /// Compiles each source once.
  [[nodiscard]] const Module& module(const std::string& source);

  /// Runs the errand in the second process, and throws if it does.
  void ask_peer(Errand errand, const Message& message = {});
  void dismiss_peer() { peer_.finish(Deadline::never()); }

 private:
  void serve(const Link& link);

  std::string device_;
  std::filesystem::path folder_;
  std::map<std::string, Module> modules_;
  Child peer_;  // last, because it runs on a copy of the others
};

/// The text of the exception being handled, short enough for a Link.
[[nodiscard]] std::string describe_exception();

}  // namespace tensorbus::conformance

#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <system_error>
#include <vector>

#include "binding.hpp"
#include "commands.hpp"

namespace tensorbus::cli {

/// The program is missing, or cannot be executed.
class NotStarted : public std::system_error {
 public:
  using system_error::system_error;
};

/// Starts one job's ranks as children that die with this process, whose environment it changes.
class RankStarter {
 public:
  /// The ranks start with `blocked` as their signal mask.
  RankStarter(const Arguments& arguments, const sigset_t& blocked);

  /// Returns once the rank is running its program.
  [[nodiscard]] pid_t start(int rank);

 private:
  struct Failure {
    /// Null if it was the program itself that could not be executed.
    const char* step = nullptr;
    int code = 0;
  };

  /// Returns only if it fails.
  [[nodiscard]] Failure become(int rank, pid_t parent);

  std::vector<std::string> words_;
  /// Empty if the ranks are not bound.
  std::vector<Processors> shares_;
  sigset_t blocked_;
};

}  // namespace tensorbus::cli

#pragma once

#include <string>

namespace tensorbus::group {

/// What a launcher tells each process that it starts.
struct Launch {
  /// The same on every rank of this run, and on no rank of another. A valid name.
  std::string job;
  int rank = 0;
  int size = 0;
  /// Under `tensorbus run`, a rank whose group fails appends the rank at fault here, as an int32.
  std::string blame_file{};
  /// Where rank 0 is to listen for the others. Empty if they are on one host.
  std::string rendezvous{};
  /// Like the job, as far as the launcher tells, but the same on every host.
  std::string mark{};
};

/// Reads the environment. Throws if no launcher started this process, if what it says is malformed,
/// or if the ranks are on several hosts and nothing says where they meet.
[[nodiscard]] Launch find_launch();

}  // namespace tensorbus::group

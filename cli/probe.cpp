#include "probe.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

#include "output.hpp"

namespace tensorbus::cli {
namespace {

/// Each rank holds a lock on this file.
bool has_groups(const std::filesystem::path& directory) {
  const int file = ::open((directory / "groups").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return false;
  struct flock lock{.l_type = F_WRLCK};
  const bool is_locked = ::fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  ::close(file);
  return is_locked;
}

}  // namespace

// Through /proc, because a socket's address is too short for some paths.
bool has_keeper(const std::filesystem::path& directory) {
  const int file = ::open((directory / "socket").c_str(), O_PATH | O_CLOEXEC);
  if (file < 0) return false;
  sockaddr_un address{.sun_family = AF_UNIX};
  text("/proc/self/fd/{}", file).copy(address.sun_path, sizeof address.sun_path - 1);
  const int probe = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  // EPROTOTYPE and EAGAIN also come only from a socket that a process has bound.
  const bool listening =
      ::connect(probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno == EPROTOTYPE || errno == EAGAIN;
  ::close(probe);
  ::close(file);
  return listening;
}

Survey::Survey(const std::filesystem::path& path)
    : directory(path.empty() ? default_directory() : path),
      is_running(has_keeper(directory) || has_groups(directory)) {
  if (!is_running) return;
  const Bus bus(directory);
  listings = bus.list();
  usage = bus.usage();
}

}  // namespace tensorbus::cli

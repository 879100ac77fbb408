#include "probe.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "output.hpp"

namespace tensorbus::cli {
namespace {

/// Negative if there is no such file. A bus that cannot be read must not pass for an empty one.
int open_if_there(const std::filesystem::path& directory, const char* name, int flags) {
  const int file = ::open((directory / name).c_str(), flags | O_CLOEXEC);
  const int code = errno;
  if (file >= 0 || code == ENOENT) return file;
  throw std::system_error(code, std::generic_category(),
                          "cannot look at the bus " + quoted_text(directory.native()));
}

/// Each rank holds a lock on this file.
bool has_groups(const std::filesystem::path& directory) {
  const int file = open_if_there(directory, "groups", O_RDONLY | O_NONBLOCK);
  if (file < 0) return false;
  struct flock lock{.l_type = F_WRLCK};
  const bool is_locked = ::fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  ::close(file);
  return is_locked;
}

}  // namespace

// Through /proc, because a socket's address is too short for some paths.
bool has_keeper(const std::filesystem::path& directory) {
  const int file = open_if_there(directory, "socket", O_PATH);
  if (file < 0) return false;
  sockaddr_un address{.sun_family = AF_UNIX};
  text("/proc/self/fd/{}", file).copy(address.sun_path, sizeof address.sun_path - 1);
  const int probe = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  // Only a refusal shows that nobody is there. A Bus will explain any other error.
  const bool listening =
      ::connect(probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno != ECONNREFUSED;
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

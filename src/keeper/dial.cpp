#include "keeper/dial.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <tensorbus/bus.hpp>

#include "base/limits.hpp"
#include "base/settings.hpp"
#include "keeper/catalog.hpp"
#include "os/file.hpp"
#include "os/socket.hpp"

namespace tensorbus::keeper {
namespace {

constexpr std::size_t largest_reply = 256 * mebibyte;

pid_t spawn(std::string program, std::string directory, int report) {
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, report, STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const std::array<char*, 3> arguments{program.data(), directory.data(), nullptr};
  pid_t pid = 0;
  const int code =
      ::posix_spawn(&pid, program.c_str(), &files, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (code != 0)
    fail<Error>("cannot start the keeper {}: {}", quote(program),
                std::generic_category().message(code));
  return pid;
}

std::string read_to_end(int pipe, Deadline deadline) {
  std::string report;
  for (std::array<char, 512> buffer{}; os::wait_for(pipe, POLLIN, deadline);) {
    const ssize_t count = ::read(pipe, buffer.data(), buffer.size());
    if (count <= 0) return report;
    report.append(buffer.data(), static_cast<std::size_t>(count));
  }
  fail_unanswered();
}

/// A keeper that has no room says so and hangs up, maybe before the greeting has gone.
std::optional<Frame> greet(Connection& connection, const Hello& hello, Deadline deadline) try {
  return connection.exchange(Frame::of(hello), deadline);
} catch (const PeerDied&) {
  if (auto refusal = connection.receive()) return refusal;
  throw;
}

}  // namespace

void fail_unanswered() {
  fail<Timeout>(
      "the keeper does not answer; its process id is in the bus's keeper.pid, and it may "
      "be stopped");
}

std::optional<Connection> dial(const Directory& directory, const Hello& hello, Deadline deadline,
                               Protocols protocols) try {
  os::Descriptor socket = os::connect_to(directory.socket());
  if (!socket) return std::nullopt;
  if (const uid_t user = os::peer_user(socket.get()); user != ::geteuid()) {
    fail<PermissionDenied>("its keeper runs as user {}, and this process as user {}", user,
                           ::geteuid());
  }
  Connection connection(std::move(socket), largest_reply);
  const auto reply = greet(connection, hello, deadline);
  if (!reply) fail_unanswered();
  const bool is_foreign =
      reply->kind == Kind::failure && decode<Failure>(reply->body).error == ErrorKind::unsupported;
  if (!is_foreign || protocols == Protocols::own) reply->expect(Kind::welcome);
  return connection;
} catch (const PeerDied&) {
  return std::nullopt;
}

void start_keeper(const std::filesystem::path& directory, Deadline deadline) {
  log_event(text("starting a keeper for {}", quote_path(directory)));
  os::Pipe report = os::create_pipe();
  const pid_t pid = spawn(os::private_directory() / "keeper", directory, report.write.get());
  report.write.close();
  // It forks and exits at once, so that the keeper is nobody's child.
  while (::waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
  const std::string problem = read_to_end(report.read.get(), deadline);
  // A preloaded library may print a warning from a keeper that then starts all the same.
  const Directory opened(directory, Directory::IfAbsent::fail);
  if (!problem.empty() && !os::connect_to(opened.socket())) {
    fail<Error>("the keeper did not start: {}", problem);
  }
}

}  // namespace tensorbus::keeper

bool tensorbus::stop(const std::filesystem::path& directory, const BusOptions& options) {
  using namespace keeper;
  const std::filesystem::path path = resolve_directory(directory);
  if (::access(path.c_str(), F_OK) != 0 && errno == ENOENT) return false;
  return in_context("stop", path.native(), [&] {
    const Deadline deadline = Deadline::after(options.timeout);
    const Directory bus(path, Directory::IfAbsent::fail);
    bool stopped = false;
    const bool ended = poll_until(deadline, [&] {
      auto connection = stopped ? std::nullopt
                                : dial(bus, {.session = os::random_id()}, deadline, Protocols::any);
      if (!connection) return bus.try_lock() || (stopped && bus.has_socket());
      try {
        stopped = connection->exchange(Frame::of(Stop{}), deadline).has_value();
      } catch (const PeerDied&) {
        stopped = false;
      }
      return false;
    });
    if (!ended) fail_unanswered();
    // A killed keeper leaves its socket, and its clients would start another and bring names back.
    if (!stopped && bus.has_socket()) {
      Catalog(bus.file("journal"), {}).end_all();
      ::unlink(bus.socket().c_str());
    }
    return stopped;
  });
}

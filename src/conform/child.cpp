#include "conform/child.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "os/socket.hpp"

namespace tensorbus::conformance {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void be_child(const std::function<void(const Link&)>& body, os::Descriptor socket) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // What a plugin prints must not get into the report.
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  socket.inherit(false);
  const Link link(std::move(socket));
  try {
    body(link);
  } catch (const PeerDied&) {
  } catch (const std::exception& error) {
    log(error.what());
    ::_exit(1);
  } catch (...) {
    std::terminate();
  }
  ::_exit(0);
}

}  // namespace

void Link::send(const Message& message) const {
  const std::span descriptors(&message.descriptor, message.descriptor ? 1U : 0U);
  while (os::send_some(socket_.get(), message.bytes, descriptors) == 0) {
    static_cast<void>(os::wait_for(socket_.get(), POLLOUT, Deadline::never()));
  }
}

std::optional<Message> Link::receive(Deadline deadline) const {
  if (!os::wait_for(socket_.get(), POLLIN, deadline)) return std::nullopt;
  std::string bytes(std::size_t{64} << 10U, '\0');
  std::deque<os::SharedDescriptor> descriptors;
  bytes.resize(os::receive_some(socket_.get(), bytes, descriptors));
  return Message{std::move(bytes), descriptors.empty() ? nullptr : descriptors.front()};
}

Child::Child(const std::function<void(const Link&)>& body) {
  std::array<int, 2> ends{-1, -1};
  ::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data());
  link_ = Link(os::Descriptor(ends[0], "socketpair"));
  os::Descriptor theirs(ends[1], "socketpair");
  theirs.inherit(true);
  static_cast<void>(std::fflush(nullptr));
  id_ = ::fork();
  if (id_ < 0) fail_system("fork");
  if (id_ == 0) be_child(body, std::move(theirs));
}

std::string Child::finish(Deadline deadline) {
  if (id_ == 0) return "it has ended";
  link_ = {};
  int status = 0;
  const auto ended = [&] { return ::waitpid(id_, &status, WNOHANG) != 0; };
  if (!poll_until(deadline, ended)) {
    ::kill(id_, SIGKILL);
    // One that is stuck inside a driver does not even die.
    poll_until(Deadline::after(10s), ended);
  }
  id_ = 0;
  if (WIFSIGNALED(status)) return text("was killed: {}", ::strsignal(WTERMSIG(status)));
  return text("exited with status {}", WEXITSTATUS(status));
}

}  // namespace tensorbus::conformance

#include "os/socket.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "os/fork.hpp"

namespace tensorbus::os {
namespace {

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(descriptors_per_send * sizeof(int))> bytes{};
};

Descriptor new_socket() {
  return {::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"};
}

/// Calls bind or connect.
int use_address(decltype(::connect) call, int socket, const std::filesystem::path& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.native().size() >= sizeof address.sun_path) fail_system(quote_path(path), ENAMETOOLONG);
  std::copy(path.native().begin(), path.native().end(), address.sun_path);
  return call(socket, reinterpret_cast<sockaddr*>(&address), sizeof address);
}

/// The count that sendmsg or recvmsg gave, with "try again" as 0.
std::size_t transferred(ssize_t count, std::string_view action) {
  if (count > 0) return static_cast<std::size_t>(count);
  if (count == 0 || errno == EPIPE || errno == ECONNRESET) fail<PeerDied>("the connection ended");
  if (errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH)
    fail<PeerDied>("{}", link_is_cut);
  if (errno != EAGAIN && errno != EINTR) fail_system(action);
  return 0;
}

}  // namespace

Descriptor listen_at(const std::filesystem::path& path) {
  Descriptor socket = new_socket();
  if (use_address(::bind, socket.get(), path) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    fail_system("cannot listen on the bus's socket");
  }
  return socket;
}

Descriptor accept_from(int listener) {
  const int number = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (number < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) return {};
  return {number, "accept"};
}

Descriptor connect_to(const std::filesystem::path& path) {
  Descriptor socket = new_socket();
  if (use_address(::connect, socket.get(), path) == 0) return socket;
  if (errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN) return {};
  fail_system("cannot connect to the bus's socket");
}

uid_t peer_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) fail_system("SO_PEERCRED");
  return peer.uid;
}

std::size_t send_some(int socket, std::string_view bytes,
                      std::span<const SharedDescriptor> descriptors) {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  Control control;
  if (!descriptors.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size() * sizeof(int));
    auto* header = reinterpret_cast<cmsghdr*>(control.bytes.data());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size() * sizeof(int));
    for (std::size_t index = 0; index < descriptors.size(); ++index) {
      const int number = descriptors[index]->get();
      std::memcpy(CMSG_DATA(header) + index * sizeof number, &number, sizeof number);
    }
  }
  const ssize_t count = ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (count >= 0 || errno != ETOOMANYREFS) return transferred(count, "cannot send");
  // Linux limits the descriptors that all of a user's processes have in flight. No event tells when
  // some have arrived, and the caller's wait for room would end at once.
  log("this user has more descriptors in flight than ulimit -n allows, so a send waits");
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return 0;
}

std::size_t receive_some(int socket, std::span<char> buffer,
                         std::deque<SharedDescriptor>& descriptors) {
  iovec data{buffer.data(), buffer.size()};
  Control control;
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.bytes.data();
  message.msg_controllen = control.bytes.size();
  const ProcessLock lock;  // no fork before the new descriptors have owners
  const std::size_t count =
      transferred(::recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT), "cannot receive");
  if (count == 0) return 0;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(header) + at, sizeof number);
      descriptors.push_back(share(Descriptor(number, "recvmsg")));
    }
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0) descriptors.emplace_back();
  return count;
}

bool wait_for(int descriptor, short events, Deadline deadline) {
  for (pollfd watched{descriptor, events, 0};;) {
    const auto slice = std::min<Duration>(deadline.remaining(), interrupt_period);
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(slice).count();
    const int count = ::poll(&watched, 1, static_cast<int>(milliseconds));
    if (count > 0) return true;
    if (count < 0 && errno != EINTR) fail_system("poll");
    check_interrupt();
    if (deadline.expired()) return false;
  }
}

Pipe create_pipe() {
  std::array<int, 2> ends{};
  const ProcessLock lock;  // a child that kept the writing end would hold back the end of file
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_system("pipe");
  return {Descriptor(ends[0], {}), Descriptor(ends[1], {})};
}

Pipe create_socket_pair() {
  std::array<int, 2> ends{};
  const ProcessLock lock;
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    fail_system("socketpair");
  }
  return {Descriptor(ends[0], {}), Descriptor(ends[1], {})};
}

}  // namespace tensorbus::os

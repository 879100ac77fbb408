#include "net/address.hpp"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <charconv>
#include <memory>
#include <system_error>

#include "base/error.hpp"
#include "os/socket.hpp"

namespace tensorbus::net {
namespace {

using namespace std::chrono_literals;
using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;
using Interfaces = std::unique_ptr<ifaddrs, void (*)(ifaddrs*)>;

/// One address of several must not take all the time that there is.
constexpr Duration longest_attempt = 3s;

Resolved resolve(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int code = ::getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    fail<NotFound>("cannot find the host {}: {}", quote(address.host), ::gai_strerror(code));
  }
  return {found, ::freeaddrinfo};
}

bool is_internet(const sockaddr* address) noexcept {
  return address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
}

Address in_numbers(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const socklen_t bytes =
      address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  if (const int code = ::getnameinfo(address, bytes, host.data(), host.size(), port.data(),
                                     port.size(), NI_NUMERICHOST | NI_NUMERICSERV)) {
    fail<Error>("cannot read a socket's address: {}", ::gai_strerror(code));
  }
  // A listener on every address of IPv6 sees those of IPv4 so.
  std::string_view name = host.data();
  if (name.starts_with("::ffff:") && name.find('.') != std::string_view::npos)
    name.remove_prefix(7);
  return {std::string(name), static_cast<std::uint16_t>(std::stoi(port.data()))};
}

Address end_of(int socket, decltype(&::getsockname) ask) {
  sockaddr_storage address{};
  socklen_t bytes = sizeof address;
  auto* general = reinterpret_cast<sockaddr*>(&address);
  if (ask(socket, general, &bytes) != 0) fail<PeerDied>("the connection has been closed");
  return in_numbers(general);
}

Interfaces list_interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) fail_system("cannot list the network interfaces");
  return {first, ::freeifaddrs};
}

void set_option(int socket, int level, int name, int value) noexcept {
  ::setsockopt(socket, level, name, &value, sizeof value);
}

/// A link that is cut shows after about 20 s, even to a wait with no timeout. Keep-alive alone
/// would not do, as it sends nothing while bytes wait to be acknowledged.
os::Descriptor tuned(os::Descriptor socket) noexcept {
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, 5);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, 3);
  set_option(socket.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000);
  return socket;
}

os::Descriptor socket_for(const addrinfo& address) {
  return {::socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
}

/// Zero, or why it failed.
int try_connect(int socket, const addrinfo& address, Deadline deadline) {
  if (::connect(socket, address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS)
    return errno;
  if (!os::wait_for(socket, POLLOUT, std::min(deadline, Deadline::after(longest_attempt))))
    return ETIMEDOUT;
  int code = 0;
  socklen_t bytes = sizeof code;
  ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &code, &bytes);
  // With nobody listening on a port of this host, a socket may be given that port and meet itself.
  const bool is_itself =
      code == 0 && Address::of(socket).show() == in_numbers(address.ai_addr).show();
  return is_itself ? ECONNREFUSED : code;
}

}  // namespace

Address Address::parse(std::string_view words) {
  const std::size_t colon = words.rfind(':');
  std::string_view host = words.substr(0, colon);
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
  if (is_bracketed) host = host.substr(1, host.size() - 2);
  Address address{std::string(host)};
  const std::string_view port = colon == std::string_view::npos ? "" : words.substr(colon + 1);
  const auto [end, error] = std::from_chars(port.begin(), port.end(), address.port);
  if (error != std::errc{} || end != port.end() || host.empty() ||
      host.find_first_of(std::string_view("\0:", is_bracketed ? 1 : 2)) != std::string_view::npos) {
    fail<InvalidArgument>("{} is not an address such as host:7000, 10.0.0.1:7000 or [::1]:7000",
                          quote(words));
  }
  return address;
}

Address Address::of(int socket) { return end_of(socket, ::getsockname); }
Address Address::of_peer(int socket) { return end_of(socket, ::getpeername); }

std::string Address::show() const {
  return host.find(':') == std::string::npos ? text("{}:{}", host, port)
                                             : text("[{}]:{}", host, port);
}

os::Descriptor listen_at(const Address& address) {
  const Resolved first = resolve(address);
  os::Descriptor socket = socket_for(*first);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (::bind(socket.get(), first->ai_addr, first->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    const int code = errno;
    fail_system(text("cannot listen on {}", address.show()), code);
  }
  return socket;
}

os::Descriptor accept_from(int listener) { return tuned(os::accept_from(listener)); }

os::Descriptor connect_to(const Address& address, Deadline deadline, IfRefused if_refused) {
  const Resolved all = resolve(address);
  for (Backoff backoff({.yield_for = 0s, .longest = 100ms});; backoff.pause()) {
    int code = 0;
    for (const addrinfo* one = all.get(); one != nullptr; one = one->ai_next) {
      os::Descriptor socket = socket_for(*one);
      code = try_connect(socket.get(), *one, deadline);
      if (code == 0) return tuned(std::move(socket));
    }
    if (code == ECONNREFUSED && if_refused == IfRefused::fail) {
      fail<PeerDied>("nothing listens at {}", address.show());
    }
    if (deadline.expired()) {
      fail<Timeout>("cannot connect to {}: {}", address.show(),
                    std::generic_category().message(code));
    }
  }
}

bool is_refused(const Address& address, Deadline deadline) {
  const Resolved all = resolve(address);
  return try_connect(socket_for(*all).get(), *all, deadline) == ECONNREFUSED;
}

std::string interface_of(int socket) {
  const std::string own = Address::of(socket).host;
  const Interfaces all = list_interfaces();
  for (const ifaddrs* one = all.get(); one != nullptr; one = one->ifa_next) {
    if (is_internet(one->ifa_addr) && in_numbers(one->ifa_addr).host == own) return one->ifa_name;
  }
  if (own.starts_with("127.")) return "lo";
  fail<NotFound>("no network interface has the address {}", own);
}

std::string host_of(const std::string& interface_or_host) {
  const Interfaces all = list_interfaces();
  for (const ifaddrs* one = all.get(); one != nullptr; one = one->ifa_next) {
    if (is_internet(one->ifa_addr) && one->ifa_name == interface_or_host)
      return in_numbers(one->ifa_addr).host;
  }
  return interface_or_host;
}

}  // namespace tensorbus::net

#include "remote/dialer.hpp"

#include <algorithm>

#include "net/gate.hpp"
#include "os/file.hpp"

namespace tensorbus::detail {
namespace {

constexpr std::size_t most_idle = 4;

std::vector<net::Address> parse_all(const std::vector<std::string>& addresses) {
  if (addresses.empty()) fail<InvalidArgument>("a RemoteBus needs at least one address");
  std::vector<net::Address> parsed;
  for (const std::string& address : addresses) {
    if (std::ranges::count(addresses, address) > 1) {
      fail<InvalidArgument>("the address {} is given twice", quote(address));
    }
    parsed.push_back(net::Address::parse(address));
  }
  return parsed;
}

}  // namespace

Dialer::Dialer(const std::vector<std::string>& addresses, const RemoteOptions& options)
    : addresses_(parse_all(addresses)),
      secret_(net::find_secret(options.secret)),
      patience_(options.timeout),
      session_(os::random_id()),
      idle_(addresses_.size()) {
  if (!(patience_ > Duration::zero())) {
    fail<InvalidArgument>("a RemoteBus's timeout is {} s, and must be more than 0",
                          patience_.count());
  }
  for (std::size_t host = 0; host < host_count(); ++host) give_back(host, borrow(host));
}

void Dialer::forget_parent() {
  const os::ProcessLock lock;
  if (birthplace_.is_this_process()) return;
  birthplace_ = {};
  session_ = os::random_id();
  for (auto& wires : idle_) wires.clear();
}

std::uint64_t Dialer::session() {
  const os::ProcessLock lock;
  forget_parent();
  return session_;
}

std::shared_ptr<remote::Wire> Dialer::take_idle(std::size_t host) {
  const os::ProcessLock lock;
  forget_parent();
  if (idle_[host].empty()) return nullptr;
  auto wire = std::move(idle_[host].back());
  idle_[host].pop_back();
  return wire;
}

std::shared_ptr<remote::Wire> Dialer::borrow(std::size_t host) {
  while (auto wire = take_idle(host)) {
    if (!wire->link().has_hung_up()) return wire;
  }
  os::Descriptor socket = net::knock(addresses_[host], secret_, Deadline::after(patience_));
  return at(host, [&] {
    return os::make_unforked<remote::Wire>(std::move(socket), remote::largest_reply, patience_);
  });
}

void Dialer::give_back(std::size_t host, std::shared_ptr<remote::Wire> wire) noexcept try {
  if (!wire->is_settled()) return;
  wire->tell(keeper::Frame::of(remote::Release{}));
  const os::ProcessLock lock;
  if (idle_[host].size() < most_idle) idle_[host].push_back(std::move(wire));
} catch (const std::exception&) {  // with the connection, the host's hold ends too
}

}  // namespace tensorbus::detail

#include "net/link.hpp"

#include <sys/socket.h>

#include "net/address.hpp"
#include "os/fork.hpp"

namespace tensorbus::net {
namespace {

using namespace std::chrono_literals;
using Clock = Deadline::Clock;

/// About a round trip over TCP, several times over.
constexpr Duration spin_time = 200us;
/// A transfer on a closed endpoint ends at once, unless UCX has lost track of it.
constexpr Duration time_to_end = 300ms;

/// UCX has one thread for all of a process's workers, which a forked child lacks. The process lock
/// guards these.
int workers = 0;
os::Birthplace workers_birthplace;

struct Introduction {
  static constexpr keeper::Kind kind{80};
  std::string address;
  std::uint64_t tag = 0;
  /// UCX trusts an address, and may end the process over a damaged one.
  std::uint64_t checksum = sum();

  [[nodiscard]] std::uint64_t sum() const { return fingerprint(address); }
  static auto fields(auto& self) { return std::tie(self.address, self.tag, self.checksum); }
};

}  // namespace

Port::Port(int socket) {
  {
    const os::ProcessLock lock;
    if (workers > 0 && !workers_birthplace.is_this_process()) {
      fail<Unsupported>(
          "this process was forked while its parent had links to other hosts, and so can have "
          "none; start it by spawn, or fork first");
    }
    workers_birthplace = {};
    ++workers;
  }
  counted_ = {this, [birthplace = os::Birthplace()](const void*) {
                const os::ProcessLock lock;
                if (birthplace.is_this_process()) --workers;
              }};
  worker_ =
      translating<Unsupported>([&] { return ucx_module().create_worker(interface_of(socket)); });
}

void sleep_on(std::span<pollfd> descriptors, Duration longest) noexcept {
  const timespec time{0, static_cast<long>(std::min(longest.count(), 0.999) * 1e9)};
  ::ppoll(descriptors.data(), descriptors.size(), &time, nullptr);
}

Transfer& Transfer::operator=(Transfer&& other) noexcept {
  Transfer old(std::move(*this));
  link_ = other.link_;
  request_ = std::move(other.request_);
  return *this;
}

Transfer::~Transfer() {
  if (!request_ || request_->has_ended()) return;
  link_->sever();
  request_->cancel();
  ucx::Worker& worker = link_->port().worker();
  for (const auto start = Clock::now(); !request_->has_ended() && !worker.is_halted();) {
    const bool is_late = Clock::now() - start > time_to_end;
    if (!worker.progress() && is_late && !request_->has_ended()) worker.halt();
  }
}

bool Transfer::has_ended() const {
  if (!request_->has_ended()) return false;
  if (const char* problem = request_->problem()) fail<PeerDied>("the link failed: {}", problem);
  return true;
}

Link::Link(std::shared_ptr<Port> port, keeper::Connection control, Deadline deadline)
    : port_(std::move(port)), control_(std::move(control)), own_tag_(port_->new_tag()) {
  translating<Unsupported>([&] {
    const Introduction own{port_->worker().address(), own_tag_};
    const auto reply = control_.exchange(keeper::Frame::of(own), deadline);
    if (!reply) fail<Timeout>("the peer does not answer");
    const auto theirs = reply->as<Introduction>();
    if (theirs.checksum != theirs.sum()) fail<Corrupt>("the peer's address is damaged");
    peers_tag_ = theirs.tag;
    endpoint_ = port_->worker().connect(theirs.address);
  });
}

void Link::check_whole() const {
  if (!endpoint_) fail<PeerDied>("the link has been closed");
  if (const char* problem = endpoint_->problem()) fail<PeerDied>("the link failed: {}", problem);
}

Transfer Link::send(std::span<const std::byte> bytes) {
  check_whole();
  return {*this, endpoint_->send(peers_tag_, bytes)};
}

Transfer Link::receive(std::span<std::byte> bytes) {
  return {*this, port_->worker().receive(own_tag_, bytes)};
}

bool Link::wait(const Transfer& transfer, Deadline deadline) {
  ucx::Worker& worker = port_->worker();
  for (Clock::time_point active = Clock::now(), checked = active; !transfer.has_ended();) {
    const bool moved = worker.progress();
    const Clock::time_point now = Clock::now();
    if (moved) active = now;
    if (now - checked >= interrupt_period) {
      checked = now;
      check_interrupt();
    }
    if (transfer.has_ended()) break;
    if (deadline.expired()) return false;
    if (now - active < spin_time || !worker.arm()) continue;
    check_whole();
    if (has_hung_up()) fail<PeerDied>("the peer has gone, or the link to it is cut");
    std::array<pollfd, 2> both{
        {{worker.descriptor(), POLLIN, 0}, {control_.socket(), POLLRDHUP, 0}}};
    sleep_on(both, std::min<Duration>(deadline.remaining(), interrupt_period));
  }
  return true;
}

void Link::add_lifeline(os::Descriptor socket, bool is_own) {
  if (is_own) {
    own_lifelines_.emplace_back(std::move(socket));
  } else {
    peers_lifelines_.push_back(std::move(socket));
  }
}

void Link::check_lifelines() noexcept {
  for (os::Descriptor& socket : peers_lifelines_) {
    if (has_snapped(socket)) ::shutdown(control_.socket(), SHUT_RD);
  }
}

bool Link::has_hung_up() const noexcept {
  pollfd control{control_.socket(), POLLRDHUP, 0};
  return ::poll(&control, 1, 0) > 0;
}

void Link::sever() noexcept {
  ::shutdown(control_.socket(), SHUT_RDWR);
  endpoint_.reset();
}

}  // namespace tensorbus::net

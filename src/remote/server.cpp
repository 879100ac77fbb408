#include <fcntl.h>
#include <sys/socket.h>

#include <atomic>
#include <list>
#include <mutex>
#include <tensorbus/remote.hpp>

#include "base/settings.hpp"
#include "net/background.hpp"
#include "net/gate.hpp"
#include "os/socket.hpp"
#include "os/threads.hpp"
#include "remote/session.hpp"

namespace tensorbus {
namespace {

/// docs/limits.md gives it.
constexpr std::size_t most_sessions = 1024;

/// A session, on its own thread.
class Guest : Immovable {
 public:
  Guest(os::Descriptor socket, keeper::Client& keeper, std::shared_ptr<ReadCache> cache)
      : socket_(std::move(socket)),
        thread_(os::start_thread("tensorbus-guest", [this, &keeper, cache = std::move(cache)] {
          attend(keeper, cache);
          hang_up();
          has_left_ = true;
        })) {}
  ~Guest() {
    hang_up();
    thread_.join();
  }

  void hang_up() const noexcept { ::shutdown(socket_.get(), SHUT_RDWR); }
  [[nodiscard]] bool has_left() const noexcept { return has_left_; }

 private:
  void attend(keeper::Client& keeper, const std::shared_ptr<ReadCache>& cache) const noexcept try {
    remote::Session({::fcntl(socket_.get(), F_DUPFD_CLOEXEC, 0), "dup"}, keeper, cache).run();
  } catch (const std::exception& error) {
    log(text("a connection from another host has ended: {}", error.what()));
  }

  os::Descriptor socket_;
  std::atomic<bool> has_left_{false};
  std::thread thread_;
};

}  // namespace

/// The inside of a Server.
class detail::Service final : public net::Background {
 public:
  Service(const Bus& bus, const net::Address& address, std::string secret)
      : gate_(std::make_unique<net::Gate>(address, std::move(secret))),
        address_(gate_->address().show()),
        keeper_(bus.directory(), BusOptions().timeout),
        thread_(os::start_thread("tensorbus-gate", [this] { run(); })) {}
  ~Service() override { stop(); }

  [[nodiscard]] const std::string& address() const noexcept { return address_; }

  void stop() noexcept override {
    if (!birthplace_.is_this_process()) return;
    const std::scoped_lock lock(stopping_);
    is_stopped_ = true;
    alarm_.write.close();
    if (thread_.joinable()) thread_.join();
  }

 private:
  void run() {
    while (!is_stopped_) admit();
    gate_.reset();
    for (const Guest& guest : guests_) guest.hang_up();
    guests_.clear();
    keeper_.close();
  }

  void admit() noexcept try {
    auto sockets = gate_->serve(forever, {{alarm_.read.get(), POLLIN, 0}});
    guests_.remove_if([](const Guest& guest) { return guest.has_left(); });
    for (os::Descriptor& socket : sockets) {
      if (guests_.size() < most_sessions) guests_.emplace_back(std::move(socket), keeper_, cache_);
    }
  } catch (const std::exception& error) {
    log(error.what());
  }

  os::Birthplace birthplace_;
  std::unique_ptr<net::Gate> gate_;
  std::string address_;
  keeper::Client keeper_;
  std::shared_ptr<ReadCache> cache_ = std::make_shared<ReadCache>();
  std::list<Guest> guests_;
  os::Pipe alarm_ = os::create_pipe();
  std::mutex stopping_;
  std::atomic<bool> is_stopped_{false};
  std::thread thread_;
};

Server::Server(const Bus& bus, std::string_view address, const ServerOptions& options)
    : service_(in_context("serve on", address, [&] {
        return net::start_background<detail::Service>(bus, net::Address::parse(address),
                                                      net::find_secret(options.secret));
      })) {}

const std::string& Server::address() const noexcept { return service_->address(); }
void Server::close() const { service_->stop(); }

}  // namespace tensorbus

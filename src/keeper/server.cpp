// The keeper's loop. One thread serves every client, and waits for none.
#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <map>
#include <tensorbus/bus.hpp>

#include "base/limits.hpp"
#include "base/settings.hpp"
#include "keeper/listener.hpp"
#include "keeper/requests.hpp"
#include "keeper/takeover.hpp"
#include "keeper/waiters.hpp"

namespace tensorbus::keeper {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t largest_request = 64 * kibibyte;
constexpr int frames_in_a_turn = 64;

/// Each message about a name starts with it.
std::string name_in(const Frame& frame) { return decode<std::string>(frame.body); }

struct Peer {
  Connection connection;
  std::optional<Hello> hello{};
  /// It has said Hello in another protocol.
  bool is_foreign = false;
  std::optional<Request> request{};
  std::uint32_t events = EPOLLIN;
};

class Server : Immovable {
 public:
  Server(Inheritance inheritance, Duration idle_timeout)
      : listener_(std::move(inheritance.directory)),
        catalog_(listener_.directory().file("journal"),
                 [this](const Entry& entry) { tell_publisher(entry); }),
        poller_(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1"),
        idle_timeout_(idle_timeout) {
    for (Frame& frame : inheritance.versions) inherit(std::exchange(frame, {}));
    sweep();
    listener_.listen();
    watch(EPOLL_CTL_ADD, listener_.socket(), EPOLLIN);
    if (listener_.deletions() >= 0) watch(EPOLL_CTL_ADD, listener_.deletions(), EPOLLIN);
  }

  void run() {
    for (update_idle(); !stopped_ && !idle_.expired(); update_idle()) {
      serve_events();
      if (stopped_) break;
      if (catalog_.grace().expired()) catalog_.end_grace();
      if (sweep_.expired()) sweep();
      for (const int socket : waiters_.take_due()) serve(socket, 0);
      // Until the last keeper's names are back or lost, requests of any kind may be waiting.
      if (!catalog_.awaits_any() && !std::exchange(has_recovered_, true)) waiters_.wake_all();
    }
  }

 private:
  void inherit(const Frame& frame) try {
    static_cast<void>(catalog_.restore(frame.as<Restore>().entry, frame.descriptors));
  } catch (const Error& error) {
    log(error.what());  // the last keeper has gone, so giving up would lose the other names too
  }

  void watch(int operation, int descriptor, std::uint32_t events) {
    epoll_event event{events, {.fd = descriptor}};
    if (::epoll_ctl(poller_.get(), operation, descriptor, &event) != 0) fail_system("epoll_ctl");
  }

  void update_idle() {
    if (!peers_.empty() || !catalog_.empty() || catalog_.awaits_any()) {
      idle_ = Deadline::never();
    } else if (idle_ == Deadline::never()) {
      idle_ = Deadline::after(idle_timeout_);
    }
  }

  [[nodiscard]] int milliseconds_to_wait() const {
    const Deadline next = std::min({idle_, sweep_, catalog_.grace(), waiters_.next_due()});
    if (next == Deadline::never()) return -1;
    const Duration wait = std::min<Duration>(next.remaining(), 1h);
    return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(wait).count());
  }

  void serve_events() {
    std::array<epoll_event, 64> events{};
    const int count =
        ::epoll_wait(poller_.get(), events.data(), events.size(), milliseconds_to_wait());
    if (count < 0 && errno != EINTR) fail_system("epoll_wait");
    if (count < 0) return check_interrupt();
    for (const epoll_event& event : std::span(events.data(), static_cast<std::size_t>(count))) {
      const int descriptor = event.data.fd;
      if (stopped_) return;
      if (descriptor == listener_.socket()) {
        accept();
      } else if (descriptor == listener_.deletions()) {
        stopped_ = listener_.abandoned();
      } else {
        serve(descriptor, event.events);
      }
    }
  }

  void accept() {
    os::Descriptor socket = listener_.accept();
    if (!socket) return;
    const int number = socket.get();
    watch(EPOLL_CTL_ADD, number, EPOLLIN);
    peers_.emplace(number, Peer{Connection(std::move(socket), largest_request)});
  }

  /// Whatever goes wrong with one client ends its connection, and nothing else.
  void serve(int socket, std::uint32_t events) {
    const auto found = peers_.find(socket);
    if (stopped_ || found == peers_.end()) return;
    Peer& peer = found->second;
    try {
      if (peer.request && (events & (EPOLLHUP | EPOLLERR)) != 0) throw PeerDied("it gave up");
      advance(peer);
      rearm(peer);
    } catch (const std::exception& error) {
      if (dynamic_cast<const PeerDied*>(&error) == nullptr) log(error.what());
      drop(socket, peer);
    }
  }

  /// A client that is not reading its replies is not read from, so its backlog stays bounded.
  void advance(Peer& peer) {
    for (int turn = 0;; ++turn) {
      if (peer.request && peer.hello) {
        auto reply = answer(catalog_, *peer.hello, *peer.request);
        if (!reply) return wait(peer.connection.socket(), *peer.request);
        waiters_.remove(peer.connection.socket());
        peer.request.reset();
        peer.connection.queue(std::move(*reply));
      }
      if (!peer.connection.flush() || turn == frames_in_a_turn || stopped_) return;
      auto frame = peer.connection.receive();
      if (!frame) return;
      receive(peer, std::move(*frame));
    }
  }

  void wait(int socket, const Request& request) {
    const Frame& frame = request.frame;
    waiters_.add(socket, frame.kind == Kind::list ? "" : name_in(frame), request.deadline);
  }

  void rearm(Peer& peer) {
    const int socket = peer.connection.socket();
    const std::uint32_t events = peer.connection.has_output() ? EPOLLOUT
                                 : peer.request               ? 0U
                                                              : EPOLLIN;
    if (std::exchange(peer.events, events) != events) watch(EPOLL_CTL_MOD, socket, events);
  }

  void receive(Peer& peer, Frame frame) {
    if (!peer.hello) return greet(peer, frame);
    // A publisher's death usually shows as a closed socket, but it may have none to this keeper.
    if (frame.kind == Kind::restore) sweep_ = std::min(sweep_, Deadline::after(1s));
    if (frame.kind == Kind::restore || frame.kind == Kind::commit)
      waiters_.note_change(name_in(frame));
    switch (frame.kind) {
      case Kind::restore: return restore(peer, frame);
      case Kind::closing: return sweep_soon();
      case Kind::stop: return stop(peer);
      case Kind::take_over: return yield(peer);
      default: peer.request.emplace(std::move(frame));
    }
  }

  void greet(Peer& peer, const Frame& frame) {
    if (peer.is_foreign && frame.kind == Kind::stop) return stop(peer);
    frame.expect(Kind::hello);
    if (const auto protocol = decode<std::uint32_t>(frame.body); protocol != protocol_version) {
      peer.is_foreign = true;
      return peer.connection.queue(Frame::of(Failure{
          ErrorKind::unsupported,
          text("its keeper (tensorbus {}) speaks protocol {} and this client speaks {}; use one "
               "release for both, or another directory, or end that keeper and its names with "
               "tensorbus stop",
               version(), protocol_version, protocol)}));
    }
    const Hello& hello = peer.hello.emplace(frame.as<Hello>());
    if (hello.watching) watchers_[hello.session] = peer.connection.socket();
    peer.connection.queue(Frame::of(Welcome{}));
  }

  void restore(Peer& peer, const Frame& frame) try {
    const Entry entry = frame.as<Restore>().entry;
    if (!catalog_.restore(entry, frame.descriptors))
      peer.connection.queue(Frame::of(Retired{entry.id}));
  } catch (const Error& error) {
    log(error.what());  // dropping the client would only make it offer the same again
  }

  void stop(Peer& peer) {
    stopped_ = true;
    catalog_.end_all();
    listener_.remove_socket();
    peer.connection.queue(Frame::of(Stopped{}));
  }

  void yield(Peer& peer) {
    if (idle_timeout_ == forever) return peer.connection.queue(Frame::of(Yielded{}));
    yield_to(peer.connection, catalog_, listener_.directory());
    stopped_ = true;
  }

  void tell_publisher(const Entry& entry) {
    if (!catalog_.lingering().empty()) sweep_ = std::min(sweep_, Deadline::after(1s));
    const auto watcher = watchers_.find(entry.publisher);
    if (watcher == watchers_.end()) return;
    Peer& peer = peers_.at(watcher->second);
    peer.connection.queue(Frame::of(Retired{entry.id}));
    rearm(peer);
  }

  void drop(int socket, const Peer& peer) {
    const auto watcher = watchers_.find(peer.hello.value_or(Hello{}).session);
    if (watcher != watchers_.end() && watcher->second == socket) watchers_.erase(watcher);
    waiters_.remove(socket);
    ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, socket, nullptr);
    peers_.erase(socket);
    sweep_soon();
  }

  void sweep_soon() { sweep_ = std::min(sweep_, next_sweep_); }

  void sweep() {
    const auto start = Deadline::Clock::now();
    catalog_.end_orphans();
    const bool unwatched = std::ranges::any_of(catalog_.parts(), [this](const Part* part) {
      return !part->entry.persist && !watchers_.contains(part->entry.publisher);
    });
    // Nor does the kernel tell anyone when a pin goes.
    sweep_ = unwatched || !catalog_.lingering().empty() ? Deadline::after(1s) : Deadline::never();
    next_sweep_ = Deadline::after(10 * (Deadline::Clock::now() - start));
  }

  // Declared first so that it goes last: a stopping client's socket ends only after the lock has.
  std::map<int, Peer> peers_;
  Listener listener_;
  Catalog catalog_;
  os::Descriptor poller_;
  Duration idle_timeout_;
  Waiters waiters_;
  /// Each session's watching socket.
  std::map<std::uint64_t, int> watchers_;
  Deadline idle_ = Deadline::never();
  Deadline sweep_ = Deadline::never();
  /// A sweep looks at every name, so however many clients leave, sweeps get a tenth of the time.
  Deadline next_sweep_ = Deadline::after(0s);
  bool has_recovered_ = false;
  bool stopped_ = false;
};

void raise_descriptor_limit() noexcept {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace
}  // namespace tensorbus::keeper

void tensorbus::serve(const std::filesystem::path& directory, const ServeOptions& options) {
  const std::filesystem::path path = keeper::resolve_directory(directory);
  in_context("serve", path.native(), [&] {
    keeper::raise_descriptor_limit();
    keeper::Server server(keeper::acquire(path, options.idle_timeout == forever),
                          options.idle_timeout);
    if (options.on_ready) options.on_ready();
    log_event(text("the keeper of {} has started", quote_path(path)));
    server.run();
    log_event("the keeper ends");
  });
}

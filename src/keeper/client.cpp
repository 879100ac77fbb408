#include "keeper/client.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "base/settings.hpp"
#include "keeper/dial.hpp"
#include "os/file.hpp"
#include "os/socket.hpp"

namespace tensorbus::keeper {
namespace {

using namespace std::chrono_literals;

/// How long the keeper may take over a request that does not wait.
constexpr Duration patience = 10s;

Deadline answer_by(Deadline wait) {
  if (wait == Deadline::never()) return wait;
  return Deadline::after(wait.expired() ? patience : wait.remaining() + 2s);
}

std::uint64_t microseconds_until(Deadline deadline) {
  if (deadline == Deadline::never()) return UINT64_MAX;
  return static_cast<std::uint64_t>(deadline.remaining().count() * 1e6) + 1;
}

}  // namespace

Client::Client(std::filesystem::path directory, Duration connect_timeout)
    : directory_(std::move(directory)),
      connect_timeout_(connect_timeout),
      hello_{.session = os::random_id(), .pid = ::getpid()} {
  idle_.push_back(connect());
  watcher_ = Watcher::start(directory_, hello_);
}

void Client::check_open() const {
  birthplace_.check();
  if (closed_) fail<Closed>("the Bus is closed");
}

void Client::close() {
  closed_ = true;
  watcher_->close();
  const os::ProcessLock lock;
  idle_.clear();
}

Connection Client::connect() {
  return in_context("bus", directory_.native(), [&] {
    // Even a timeout of zero allows a keeper the moment that it needs to start.
    const Deadline deadline = Deadline::after(connect_timeout_);
    const Deadline step = std::max(deadline, Deadline::after(1s));
    for (Backoff backoff;; backoff.pause()) {
      const Directory directory(directory_, Directory::IfAbsent::create);
      if (auto connection = dial(directory, hello_, step)) return std::move(*connection);
      start_keeper(directory_, step);
      if (auto connection = dial(directory, hello_, step)) return std::move(*connection);
      if (deadline.expired()) fail_unanswered();
    }
  });
}

Connection Client::borrow() {
  check_open();
  {
    const os::ProcessLock lock;
    if (!idle_.empty()) {
      Connection connection = std::move(idle_.back());
      idle_.pop_back();
      return connection;
    }
  }
  return connect();
}

void Client::give_back(Connection connection) {
  const os::ProcessLock lock;
  if (!closed_ && idle_.size() < 4) idle_.push_back(std::move(connection));
}

// An exception, such as Ctrl-C's, closes the connection, which withdraws a waiting request.
Frame Client::call(const std::function<Frame()>& request, Deadline wait) {
  for (int attempt = 1;; ++attempt) {
    Connection connection = borrow();
    try {
      auto reply = connection.exchange(request(), answer_by(wait), [this] { check_open(); });
      if (!reply) fail_unanswered();
      give_back(std::move(connection));
      return std::move(*reply);
    } catch (const PeerDied&) {
      if (attempt >= 100 && wait.expired()) fail<PeerDied>("the keeper ended {} times", attempt);
    }
  }
}

Frame Client::call(const Frame& request) {
  return call([&] { return request; }, Deadline::after(0s));
}

std::uint64_t Client::commit(Entry entry, os::Descriptors descriptors,
                             std::shared_ptr<const void> attachment) {
  check_open();
  entry.id = os::random_id();
  entry.publisher = hello_.session;
  entry.pid = hello_.pid;
  entry.sequence = ++commits_;
  entry.memory_descriptors = static_cast<std::uint32_t>(descriptors.size() - 1);
  descriptors.insert(descriptors.begin() + liveness_descriptor, watcher_->liveness());
  const auto holding = std::make_shared<Holding>(
      Holding{std::move(entry), std::move(descriptors), std::move(attachment)});
  Frame reply;
  try {
    reply = call(Frame::of(Commit{holding->entry}, holding->descriptors));
  } catch (...) {
    // The keeper may yet commit it, and its memory must then still be there.
    watcher_->add_publication(holding);
    if (closed_) watcher_->close();
    throw;
  }
  const std::uint64_t version = reply.as<Committed>().version;
  watcher_->add_publication(holding);
  const std::string name = quote(holding->entry.name);
  log_event(version == 0 ? text("committed part {} of {}, which waits for the others",
                                holding->entry.portion.part, name)
                         : text("committed {} as version {}", name, version));
  return version;
}

Client::Found Client::open(Open request, std::optional<Deadline> deadline) {
  const auto ask = [&] {
    if (deadline) request.wait_microseconds = microseconds_until(*deadline);
    return Frame::of(request);
  };
  Frame reply = call(ask, deadline.value_or(Deadline::after(0s)));
  Found found{reply.as<Status>(), std::move(reply.descriptors), !request.peek};
  if (found.descriptors.size() < first_memory_descriptor)
    fail<Corrupt>("it came without its ledger");
  if (!request.peek)
    log_event(text("opened {} at version {}", quote(request.name), found.status.version));
  return found;
}

std::vector<Holding> Client::Found::parts() const {
  std::vector<Holding> holdings{{status.entry, {}}};
  for (const Entry& entry : status.other_parts) holdings.push_back({entry, {}});
  auto next = descriptors.begin();
  for (Holding& holding : holdings) {
    const auto count = static_cast<std::ptrdiff_t>(
        first_memory_descriptor + (has_memory ? holding.entry.memory_descriptors : 0));
    if (count > descriptors.end() - next) fail<Corrupt>("it came without some of its parts");
    holding.descriptors.assign(next, next + count);
    next += count;
  }
  return holdings;
}

Listed Client::list() { return call(Frame::of(List{})).as<Listed>(); }

// The kernel tells nobody when a pin goes, so this asks again and again.
void Client::remove(Remove request, Deadline deadline) {
  request.id = os::random_id();
  Frame reply;
  Removed removed;
  poll_until(deadline, [&] {
    reply = call(Frame::of(request));
    removed = reply.as<Removed>();
    return removed.done;
  });
  if (!removed.done) {
    const std::vector<std::int64_t> pids(removed.reader_pids.begin(), removed.reader_pids.end());
    fail<Timeout>("{} of {} readers have opened it{}", removed.readers, request.after_readers,
                  pids.empty() ? "" : text(", and processes {} still hold it", show_list(pids)));
  }
  // So that the caller can allocate as much again at once.
  for (const auto& freed : reply.descriptors) {
    static_cast<void>(
        os::wait_for(freed->get(), POLLIN, std::min(deadline, Deadline::after(patience))));
  }
}

// A keeper that has just started may not have been told of the part yet.
void Client::withdraw(const std::string& name, const Ledger& last) {
  const bool decided = poll_until(Deadline::after(patience), [&] {
    call(Frame::of(Withdraw{name})).expect(Kind::withdrawn);
    return last.version() != 0;
  });
  if (!decided) fail_unanswered();
}

}  // namespace tensorbus::keeper

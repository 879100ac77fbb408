#include "keeper/watcher.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "base/settings.hpp"
#include "keeper/dial.hpp"
#include "os/fork.hpp"
#include "os/reaper.hpp"
#include "os/threads.hpp"

namespace tensorbus::keeper {
namespace {

using namespace std::chrono_literals;

constexpr auto is_gone = [](const auto& holding) { return holding.expired(); };

/// Nothing if the bus was stopped or its directory deleted.
std::optional<Directory> running_bus(const std::filesystem::path& path) try {
  Directory directory(path, Directory::IfAbsent::fail);
  if (!directory.has_socket()) return std::nullopt;
  return directory;
} catch (const NotFound&) {
  return std::nullopt;
}

}  // namespace

std::shared_ptr<Watcher> Watcher::start(const std::filesystem::path& directory,
                                        const Hello& hello) {
  auto watcher = std::make_shared<Watcher>(directory, hello);
  auto started = std::make_shared<std::promise<void>>();
  std::future<void> alive = started->get_future();
  os::start_thread("tb-watch", [watcher, started] { watcher->run(std::move(*started)); }).detach();
  alive.wait();
  return {watcher.get(), [watcher](Watcher*) mutable {
            const std::shared_ptr<Watcher> owner = std::move(watcher);
            const os::ProcessLock lock;
            owner->has_handle_ = false;
            owner->wake();
          }};
}

Watcher::Watcher(std::filesystem::path directory, const Hello& hello)
    : directory_(std::move(directory)),
      hello_(hello),
      wakeups_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd") {
  hello_.watching = true;
}

void Watcher::add_reading(const std::shared_ptr<const Holding>& holding) {
  const os::ProcessLock lock;
  if (readings_.size() == readings_.capacity()) std::erase_if(readings_, is_gone);
  readings_.push_back(holding);
  unoffered_.push_back(holding);
  wake();
}

void Watcher::add_publication(std::shared_ptr<const Holding> holding) {
  const os::ProcessLock lock;
  unoffered_.push_back(holding);
  publications_.emplace(holding->entry.id, std::move(holding));
  wake();
}

// On the release thread, because dropping a publication may free gigabytes or run a user's deleter.
void Watcher::drop_publication(std::uint64_t id) {
  auto dropped = [&] {
    const os::ProcessLock lock;
    return publications_.extract(id);
  }();
  if (dropped) os::release_soon(std::move(dropped.mapped()));
}

void Watcher::close() {
  heartbeat_.close();
  const os::ProcessLock lock;
  for (auto next = publications_.begin(); next != publications_.end();) {
    if (const Entry& entry = next++->second->entry; !entry.persist) drop_publication(entry.id);
  }
  ask_for_sweep();
}

void Watcher::ask_for_sweep() {
  const os::ProcessLock lock;
  closing_ = true;
  wake();
}

void Watcher::run(std::promise<void> started) noexcept {
  heartbeat_.start();
  started.set_value();
  for (int pause = 5; !finished();) {
    try {
      step();
      pause = 5;
    } catch (const std::exception& error) {
      if (dynamic_cast<const PeerDied*>(&error) == nullptr) log(error.what());
      connection_.reset();
      sleep(pause);
      pause = std::min(pause * 2, 500);
    }
  }
  heartbeat_.stop();
}

void Watcher::step() {
  if (!connection_) connect();
  if (connection_) talk(*connection_);
  if (!finished()) sleep(-1);
}

Watcher::Holdings Watcher::all_holdings() {
  const os::ProcessLock lock;
  std::erase_if(readings_, is_gone);
  std::erase_if(unoffered_, is_gone);
  Holdings all = readings_;
  for (const auto& [id, publication] : publications_) all.push_back(publication);
  return all;
}

void Watcher::connect() {
  // Listed before looking at the bus: what is added later may come from a keeper that starts later.
  const Holdings held = all_holdings();
  if (held.empty()) return;
  const auto directory = running_bus(directory_);
  if (!directory) {
    for (const auto& holding : held) {
      auto known = holding.lock();
      if (!known) continue;
      drop_publication(known->entry.id);
      os::release_soon(std::move(known));
    }
    return;
  }
  const Deadline deadline = Deadline::after(10s);
  connection_ = dial(*directory, hello_, deadline);
  if (!connection_ && directory->has_socket()) {
    start_keeper(directory_, deadline);
    connection_ = dial(*directory, hello_, deadline);
  }
  if (!connection_) throw PeerDied("no keeper is ready yet");
  const os::ProcessLock lock;
  unoffered_ = all_holdings();
}

void Watcher::talk(Connection& connection) {
  while (const auto frame = connection.receive()) drop_publication(frame->as<Retired>().id);
  // One at a time, so that a slow keeper leaves no queue of pins behind readers that have closed.
  while (connection.flush()) {
    std::shared_ptr<const Holding> holding;
    const os::ProcessLock lock;
    if (std::exchange(closing_, false)) {
      connection.queue(Frame::of(Closing{}));
    } else if (unoffered_.empty()) {
      return;
    } else {
      holding = unoffered_.back().lock();
      unoffered_.pop_back();
      if (holding) connection.queue(Frame::of(Restore{holding->entry}, holding->descriptors));
    }
  }
}

bool Watcher::finished() const {
  const os::ProcessLock lock;
  return !has_handle_ && publications_.empty();
}

void Watcher::wake() const noexcept { ::eventfd_write(wakeups_.get(), 1); }

void Watcher::sleep(int milliseconds) const noexcept {
  std::array<pollfd, 2> watched{{{wakeups_.get(), POLLIN, 0}, {-1, POLLIN, 0}}};
  if (connection_) {
    watched[1].fd = connection_->socket();
    if (connection_->has_output()) watched[1].events |= POLLOUT;
  }
  ::poll(watched.data(), watched.size(), milliseconds);
  eventfd_t count = 0;
  ::eventfd_read(wakeups_.get(), &count);
}

}  // namespace tensorbus::keeper

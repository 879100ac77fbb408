#include "keeper/listener.hpp"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "keeper/connection.hpp"
#include "keeper/replace.hpp"
#include "os/file.hpp"
#include "os/resources.hpp"
#include "os/socket.hpp"

namespace tensorbus::keeper {
namespace {

void turn_away(int listener) noexcept try {
  Connection refused(os::accept_from(listener), 0);
  refused.queue(Frame::of(Failure{
      ErrorKind::out_of_memory,
      text(
          "its keeper has no descriptor left for another client, of the {} that it may have; close "
          "some clients, or run tensorbus serve with a higher ulimit -n",
          os::descriptor_limit())}));
  refused.flush();
} catch (const Error& error) {
  log(error.what());
}

}  // namespace

void Listener::listen() {
  replace_file(directory_.file("keeper.pid"), text("{}\n", ::getpid()));
  // A user may have used up their inotify instances. The keeper works without.
  if (const int number = ::inotify_init1(IN_CLOEXEC | IN_NONBLOCK); number >= 0) {
    deletions_ = os::Descriptor(number, {});
    ::inotify_add_watch(deletions(), directory_.file(".").c_str(), IN_DELETE | IN_MOVED_FROM);
  }
  // By renaming, the socket is never absent, which would mean that the bus had been stopped.
  const std::filesystem::path fresh = directory_.file("socket.new");
  ::unlink(fresh.c_str());
  socket_ = os::listen_at(fresh);
  if (::chmod(fresh.c_str(), 0600) != 0 ||
      ::rename(fresh.c_str(), directory_.socket().c_str()) != 0) {
    fail_system("cannot create the bus's socket");
  }
}

os::Descriptor Listener::accept() try {
  if (!reserve_) reserve_ = os::open_file("/dev/null", O_RDONLY);
  os::Descriptor client = os::accept_from(socket());
  if (client && os::peer_user(client.get()) != ::geteuid()) client.close();
  return client;
} catch (const Error& error) {
  // With no descriptor left, the client would stay in the queue and the keeper would spin.
  log(error.what());
  reserve_.close();
  turn_away(socket());
  return {};
}

bool Listener::abandoned() const {
  std::array<char, 4096> events{};
  while (::read(deletions(), events.data(), events.size()) > 0) {
  }
  return !directory_.has_socket();
}

void Listener::remove_socket() const noexcept { ::unlink(directory_.socket().c_str()); }

}  // namespace tensorbus::keeper

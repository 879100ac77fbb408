#include "peers.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <future>
#include <thread>

#include "base/limits.hpp"
#include "os/file.hpp"

namespace tensorbus::fuzz {
namespace {

class Keeper : Immovable {
 public:
  Keeper() {
    thread_ = std::thread([this] { serve(path, {.on_ready = [this] { ready_.set_value(); }}); });
    ready_.get_future().wait();
  }
  ~Keeper() {
    stop(path);
    thread_.join();
  }

  const std::filesystem::path path = scratch("bus");

 private:
  std::promise<void> ready_;
  std::thread thread_;
};

}  // namespace

std::string part_of(const Frame& frame) { return static_cast<char>(frame.kind) + frame.body; }

Frame frame_of(std::string_view part) {
  if (part.empty()) return {};
  return {Kind{static_cast<std::uint8_t>(part[0])}, std::string(part.substr(1))};
}

std::string script_of(const Frames& frames) {
  Strings parts;
  for (const Frame& frame : frames) parts.push_back(part_of(frame));
  return join(parts);
}

Frames frames_of(std::string_view script) {
  Frames frames;
  for (const std::string& part : split(script)) frames.push_back(frame_of(part));
  return frames;
}

std::string wire_bytes(const Frames& frames) {
  os::Pipe pair = os::create_socket_pair();
  keeper::Connection connection = connection_on(std::move(pair.write));
  for (const Frame& frame : frames) connection.queue(frame);
  check(connection.flush(), "a socket holds an input");
  std::string bytes;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0;
       (count = ::recv(pair.read.get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
    bytes.append(buffer.data(), static_cast<std::size_t>(count));
  }
  return bytes;
}

void say(int socket, std::string_view bytes) {
  ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

void hang_up(int socket) { ::shutdown(socket, SHUT_WR); }

Frames hear(keeper::Connection& connection) {
  Frames frames;
  attempt([&] {
    while (os::wait_for(connection.socket(), POLLIN, Deadline::never())) {
      if (auto frame = connection.receive()) frames.push_back(std::move(*frame));
    }
  });
  return frames;
}

keeper::Connection connection_on(os::Descriptor socket) { return {std::move(socket), mebibyte}; }

const Bus& bus() {
  static const Keeper keeper;
  static const Bus bus(keeper.path);
  return bus;
}

keeper::Client& client() {
  static keeper::Client client(bus().directory(), forever);
  return client;
}

Lease::~Lease() {
  attempt([this] { bus().remove(name_); });
}

os::SharedDescriptor memory_file(std::string_view contents, std::int64_t bytes) {
  os::Descriptor file = os::create_memory_file("tensorbus-fuzz", bytes);
  os::write_at(file.get(), 0, contents);
  return os::share(std::move(file));
}

}  // namespace tensorbus::fuzz

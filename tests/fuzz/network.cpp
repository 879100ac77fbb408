#include "network.hpp"

#include <sys/socket.h>

#include <cstring>

#include "net/gate.hpp"

namespace tensorbus::fuzz {
namespace {

constexpr std::size_t longest_kept = 64 << 10;

Network* network = nullptr;

struct Request final : ucx::Request {
  bool has_ended() noexcept override { return !is_pending; }
  const char* problem() const noexcept override { return failure; }
  std::size_t bytes() const noexcept override { return count; }
  void cancel() noexcept override { is_pending = false; }

  bool is_pending = false;
  const char* failure = nullptr;
  std::size_t count = 0;
};

struct Endpoint final : ucx::Endpoint {
  std::unique_ptr<ucx::Request> send(std::uint64_t, std::span<const std::byte> bytes) override {
    touch(bytes);
    network->sent.emplace_back(reinterpret_cast<const char*>(bytes.data()),
                               std::min(bytes.size(), longest_kept));
    return std::make_unique<Request>();
  }
  const char* problem() const noexcept override { return nullptr; }
};

struct Worker final : ucx::Worker {
  std::string address() override { return "nowhere"; }
  std::unique_ptr<ucx::Endpoint> connect(const std::string&) override {
    return std::make_unique<Endpoint>();
  }

  std::unique_ptr<ucx::Request> receive(std::uint64_t, std::span<std::byte> room) override {
    auto request = std::make_unique<Request>();
    if (network->incoming.empty() || network->incoming.front().size() > room.size()) {
      request->is_pending = network->is_patient && network->incoming.empty();
      request->failure = "no message fits";
      return request;
    }
    request->count =
        network->incoming.front().copy(reinterpret_cast<char*>(room.data()), room.size());
    network->incoming.pop_front();
    return request;
  }

  bool reaches(std::string_view) const noexcept override { return false; }
  bool progress() noexcept override { return false; }
  bool arm() noexcept override {
    network->on_idle();
    return true;
  }
  int descriptor() const noexcept override { return -1; }
  void halt() noexcept override {}
  bool is_halted() const noexcept override { return false; }
};

struct Module final : ucx::Module {
  std::string version() const override { return "none"; }
  std::unique_ptr<ucx::Worker> create_worker(const std::string&) override {
    return std::make_unique<Worker>();
  }
  void call_at_exit(void (*)()) noexcept override {}
  std::uint64_t checksum(std::span<const std::byte>, std::uint64_t) const noexcept override {
    return 0;
  }
  ucx::Digest random() override { return {1, 2, 3}; }
  ucx::Digest sign(std::string_view key, std::string_view message) override {
    const std::string word = encode(fingerprint(std::string(key) + message.front()));
    return decode<ucx::Digest>(word + word + word + word);
  }
  bool are_equal(const ucx::Digest& one, const ucx::Digest& other) const noexcept override {
    return one == other;
  }
};

}  // namespace

Network::Network() { network = this; }
Network::~Network() { network = nullptr; }

std::string script_of(const Frames& frames, const Strings& messages) {
  Frames all = frames;
  for (const std::string& message : messages) all.push_back({Kind{0}, message});
  return script_of(all);
}

Frames take_messages(std::string_view script, Network& taker) {
  Frames frames = frames_of(script);
  std::erase_if(frames, [&](const Frame& frame) {
    if (frame.kind == Kind{0}) taker.incoming.push_back(frame.body);
    return frame.kind == Kind{0};
  });
  return frames;
}

std::string handshake(const std::string& role) {
  ucx::Module& module = net::ucx_module();
  return "tbus" + encode(net::protocol_version) + encode(module.random()) +
         encode(module.sign(secret, role));
}

const Frame& introduction() {
  static const Frame frame = [] {
    os::Pipe pair = os::create_socket_pair();
    hang_up(pair.write.get());
    attempt([&] { net::Link(new_port(), connection_on(std::move(pair.read)), Deadline::never()); });
    keeper::Connection peer = connection_on(std::move(pair.write));
    return hear(peer).at(0);
  }();
  return frame;
}

std::shared_ptr<net::Port> new_port() { return std::make_shared<net::Port>(listener()); }

int listener() {
  static const os::Descriptor socket = net::listen_at({"127.0.0.1"});
  return socket.get();
}

os::Descriptor abrupt(os::Descriptor socket) {
  const linger none{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
  return socket;
}

os::Descriptor call(const net::Address& address) {
  return abrupt(net::connect_to(address, Deadline::never()));
}

os::Descriptor pick_up() {
  static_cast<void>(os::wait_for(listener(), POLLIN, Deadline::never()));
  return abrupt(net::accept_from(listener()));
}

}  // namespace tensorbus::fuzz

// The linker then leaves the library's own in its archive.
tensorbus::ucx::Module& tensorbus::net::ucx_module() {
  static fuzz::Module module;
  return module;
}

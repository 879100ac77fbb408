#include "net/gate.hpp"

#include <fcntl.h>

#include <algorithm>
#include <thread>

#include "base/codec.hpp"
#include "base/settings.hpp"
#include "net/module.hpp"
#include "os/file.hpp"
#include "os/socket.hpp"

namespace tensorbus::net {
namespace {

using namespace std::chrono_literals;
using ucx::Digest;

constexpr std::size_t shortest_secret = 16;
constexpr std::int64_t longest_secret = 4096;
constexpr Duration time_to_prove = 10s;
/// Beyond this many that have not proved themselves, the oldest is dropped.
constexpr std::size_t most_callers = 256;

struct Greeting {
  std::array<char, 4> magic{'t', 'b', 'u', 's'};
  std::uint32_t version = protocol_version;
  Digest nonce{};

  static auto fields(auto& self) { return std::tie(self.magic, self.version, self.nonce); }
};
constexpr std::size_t greeting_bytes = 40;

std::string new_greeting() {
  return encode(Greeting{.nonce = translating<Error>([] { return ucx_module().random(); })});
}

std::string proof(const std::string& secret, const char* role, const std::string& greetings) {
  return encode(translating<Error>([&] { return ucx_module().sign(secret, role + greetings); }));
}

bool proves(std::string_view heard, const std::string& expected) {
  return ucx_module().are_equal(decode<Digest>(heard), decode<Digest>(expected));
}

/// These are so short that a socket takes them whole, unless its peer is misbehaving.
void say(int socket, const std::string& bytes) {
  if (os::send_some(socket, bytes, {}) != bytes.size()) fail<PeerDied>("the connection is full");
}

/// Reads no further than that many bytes in all. False if they have not all come.
bool hear(int socket, std::string& heard, std::size_t bytes) {
  std::array<char, greeting_bytes + sizeof(Digest)> buffer{};
  std::deque<os::SharedDescriptor> none;
  if (heard.size() < bytes) {
    const std::span room(buffer.data(), bytes - heard.size());
    heard.append(buffer.data(), os::receive_some(socket, room, none));
  }
  return heard.size() >= bytes;
}

std::string await(int socket, std::size_t bytes, Deadline deadline) {
  std::string heard;
  while (!hear(socket, heard, bytes)) {
    if (!os::wait_for(socket, POLLIN, deadline)) fail<Timeout>("it does not answer");
  }
  return heard;
}

void prove_to(int socket, const std::string& secret, Deadline deadline) {
  std::string greetings = new_greeting();
  say(socket, greetings);
  greetings += await(socket, greeting_bytes, deadline);
  const auto theirs = decode<Greeting>(greetings.substr(greeting_bytes));
  if (theirs.magic != Greeting{}.magic) fail<Corrupt>("what listens there is not tensorbus");
  if (theirs.version != protocol_version) {
    fail<Unsupported>("its protocol is {} and this one's {}; use one release of tensorbus",
                      theirs.version, protocol_version);
  }
  say(socket, proof(secret, "caller", greetings));
  try {
    if (proves(await(socket, sizeof(Digest), deadline), proof(secret, "listener", greetings)))
      return;
  } catch (const PeerDied&) {
  }
  fail<PermissionDenied>("it has another secret");
}

std::string read_secret(const std::filesystem::path& path) {
  const os::Descriptor file = os::open_file(path, O_RDONLY);
  std::string secret =
      os::read_text_at(file.get(), 0, std::min(os::size_of(file.get()), longest_secret + 3));
  if (secret.ends_with('\n')) secret.pop_back();
  if (secret.ends_with('\r')) secret.pop_back();
  return secret;
}

}  // namespace

std::string find_secret(const std::optional<std::string>& given) {
  std::optional<std::string> secret = given ? given : setting("TENSORBUS_SECRET");
  if (const auto path = setting("TENSORBUS_SECRET_FILE"); !secret && path)
    secret = read_secret(*path);
  if (!secret) {
    fail<InvalidArgument>(
        "hosts must share a secret; put it in TENSORBUS_SECRET, or in a file that "
        "TENSORBUS_SECRET_FILE names");
  }
  if (secret->size() < shortest_secret || std::ssize(*secret) > longest_secret) {
    fail<InvalidArgument>(
        "the secret must have from {} to {} bytes; `openssl rand -hex 32` makes one",
        shortest_secret, longest_secret);
  }
  return *std::move(secret);
}

os::Descriptor knock(const Address& address, const std::string& secret, Deadline deadline,
                     IfRefused if_refused) {
  static_cast<void>(ucx_module());
  os::Descriptor socket = connect_to(address, deadline, if_refused);
  in_context("connect to", address.show(), [&] { prove_to(socket.get(), secret, deadline); });
  return socket;
}

Gate::Gate(const Address& address, std::string secret) : secret_(std::move(secret)) {
  static_cast<void>(ucx_module());
  listener_ = listen_at(address);
}

std::vector<os::Descriptor> Gate::serve(Duration longest, std::vector<pollfd> others) {
  others.push_back({listener_.get(), POLLIN, 0});
  for (const Caller& caller : callers_) others.push_back({caller.socket.get(), POLLIN, 0});
  const auto milliseconds =
      std::chrono::ceil<std::chrono::milliseconds>(std::min<Duration>(longest, 1s)).count();
  ::poll(others.data(), others.size(), static_cast<int>(milliseconds));
  std::vector<os::Descriptor> admitted;
  std::erase_if(callers_, [&](Caller& caller) {
    const Verdict verdict = attend(caller);
    if (verdict == Verdict::admitted) admitted.push_back(std::move(caller.socket));
    return verdict != Verdict::pending || caller.deadline.expired();
  });
  accept_callers();
  return admitted;
}

// Only a few at a time, so that a flood cannot drop a caller before it has had its turns.
void Gate::accept_callers() try {
  for (std::size_t count = 0; count < most_callers / 16; ++count) {
    os::Descriptor socket = accept_from(listener_.get());
    if (!socket) return;
    if (callers_.size() == most_callers) callers_.pop_front();
    callers_.push_back({std::move(socket), Deadline::after(time_to_prove)});
  }
} catch (const Error& error) {
  log(error.what());  // it has run out of descriptors
  if (callers_.empty()) return std::this_thread::sleep_for(10ms);
  callers_.pop_front();
}

Gate::Verdict Gate::attend(Caller& caller) const try {
  const int socket = caller.socket.get();
  if (!hear(socket, caller.heard, greeting_bytes)) return Verdict::pending;
  if (caller.greeting.empty()) {
    if (decode<Greeting>(caller.heard).magic != Greeting{}.magic) return Verdict::refused;
    caller.greeting = new_greeting();
    say(socket, caller.greeting);
  }
  if (!hear(socket, caller.heard, greeting_bytes + sizeof(Digest))) return Verdict::pending;
  const std::string greetings = caller.heard.substr(0, greeting_bytes) + caller.greeting;
  if (decode<Greeting>(greetings).version != protocol_version ||
      !proves(caller.heard.substr(greeting_bytes), proof(secret_, "caller", greetings))) {
    return Verdict::refused;
  }
  say(socket, proof(secret_, "listener", greetings));
  return Verdict::admitted;
} catch (const Error&) {
  return Verdict::refused;
}

}  // namespace tensorbus::net

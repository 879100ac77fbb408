// What stands at the other end of a parser's socket or bus.
#pragma once

#include "fuzz.hpp"
#include "keeper/client.hpp"
#include "os/socket.hpp"

namespace tensorbus::fuzz {

using keeper::Frame;
using keeper::Kind;
using Frames = std::vector<Frame>;

/// As a part of an input, a frame is one byte of its kind and then its body.
[[nodiscard]] std::string part_of(const Frame& frame);
[[nodiscard]] Frame frame_of(std::string_view part);
[[nodiscard]] std::string script_of(const Frames& frames);
[[nodiscard]] Frames frames_of(std::string_view script);

/// The frames as a Connection sends them.
[[nodiscard]] std::string wire_bytes(const Frames& frames);
/// Sends what the socket takes, which for an input is all of it, unless the other end has gone.
void say(int socket, std::string_view bytes);
/// The other end can still send.
void hang_up(int socket);
/// The frames that come before the other end closes.
[[nodiscard]] Frames hear(keeper::Connection& connection);
[[nodiscard]] keeper::Connection connection_on(os::Descriptor socket);

/// Its keeper is a thread of this process.
[[nodiscard]] const Bus& bus();
/// Another client of it.
[[nodiscard]] keeper::Client& client();

/// Removes a name of that bus as it goes.
class Lease : Immovable {
 public:
  explicit Lease(std::string name) : name_(std::move(name)) {}
  ~Lease();

 private:
  std::string name_;
};

/// Sealed shared memory that starts with the contents.
[[nodiscard]] os::SharedDescriptor memory_file(std::string_view contents, std::int64_t bytes);

}  // namespace tensorbus::fuzz

#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "base/codec.hpp"
#include "base/deadline.hpp"
#include "keeper/protocol.hpp"
#include "os/descriptor.hpp"

namespace tensorbus::keeper {

struct Frame {
  Kind kind{};
  std::string body;
  os::Descriptors descriptors{};
  /// This process had no room for some of its descriptors.
  bool truncated = false;

  template <class Message>
  [[nodiscard]] static Frame of(const Message& message, os::Descriptors descriptors = {}) {
    return {Message::kind, encode(message), std::move(descriptors)};
  }

  /// Throws what a Failure carries.
  template <class Message>
  [[nodiscard]] Message as() const {
    expect(Message::kind);
    return decode<Message>(body);
  }

  void expect(Kind expected) const;
};

/// Frames over a socket that never blocks. On the wire a frame is its body's length (32 bits), its
/// kind (16), its count of descriptors (16), a byte to carry each batch of those, and its body.
/// Every method throws PeerDied once the other end has gone, and Corrupt for garbage.
class Connection {
 public:
  Connection(os::Descriptor socket, std::size_t largest_body) noexcept
      : socket_(std::move(socket)), largest_body_(largest_body) {}

  [[nodiscard]] int socket() const noexcept { return socket_.get(); }

  void queue(Frame frame);
  /// Sends what the socket takes. True if nothing is left.
  bool flush();
  [[nodiscard]] bool has_output() const noexcept { return !output_.empty(); }
  /// The next frame, if all of it has arrived.
  [[nodiscard]] std::optional<Frame> receive();

  /// Sends a frame and waits for one. Nothing, if the deadline passes first. `check` is called
  /// now and then during a long wait, and may throw to end it.
  [[nodiscard]] std::optional<Frame> exchange(Frame request, Deadline deadline,
                                              const std::function<void()>& check = {});

 private:
  struct Chunk {
    std::string bytes;
    os::Descriptors descriptors;
    std::size_t sent = 0;
  };

  /// Reads until input_ has that many bytes. False if they have not all arrived.
  bool fill(std::size_t bytes);

  os::Descriptor socket_;
  std::size_t largest_body_;
  std::deque<Chunk> output_;
  // Both hold only the frame that is arriving: reads never go past its end.
  std::string input_;
  std::deque<os::SharedDescriptor> input_descriptors_;
};

}  // namespace tensorbus::keeper

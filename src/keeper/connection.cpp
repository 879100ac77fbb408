#include "keeper/connection.hpp"

#include <poll.h>

#include <algorithm>
#include <array>

#include "base/limits.hpp"
#include "os/socket.hpp"

namespace tensorbus::keeper {
namespace {

struct Header {
  std::uint32_t body_bytes = 0;
  Kind kind{};
  std::uint16_t descriptors = 0;

  static auto fields(auto& self) { return std::tie(self.body_bytes, self.kind, self.descriptors); }
};

constexpr std::size_t header_bytes = 8;
constexpr std::size_t most_descriptors = first_memory_descriptor + limits::descriptors;

constexpr std::size_t batches_of(std::size_t descriptors) {
  return (descriptors + os::descriptors_per_send - 1) / os::descriptors_per_send;
}

}  // namespace

void Frame::expect(Kind expected) const {
  if (kind == Kind::failure) {
    const auto failure = decode<Failure>(body);
    fail_as(failure.error, failure.message);
  }
  if (kind != expected) {
    fail<Corrupt>("a message of kind {} came in place of kind {}", static_cast<int>(kind),
                  static_cast<int>(expected));
  }
  if (truncated) fail_system("cannot receive its descriptors", EMFILE);
}

void Connection::queue(Frame frame) {
  const std::span descriptors(frame.descriptors);
  output_.push_back({encode(Header{static_cast<std::uint32_t>(frame.body.size()), frame.kind,
                                   static_cast<std::uint16_t>(descriptors.size())}),
                     {}});
  for (std::size_t first = 0; first < descriptors.size(); first += os::descriptors_per_send) {
    const auto batch =
        descriptors.subspan(first, std::min(os::descriptors_per_send, descriptors.size() - first));
    if (first > 0) output_.emplace_back();
    output_.back().bytes += '\0';
    output_.back().descriptors.assign(batch.begin(), batch.end());
  }
  output_.back().bytes += frame.body;
}

bool Connection::flush() {
  while (!output_.empty()) {
    Chunk& chunk = output_.front();
    const std::size_t count = os::send_some(
        socket(), std::string_view(chunk.bytes).substr(chunk.sent), chunk.descriptors);
    if (count == 0) return false;
    chunk.descriptors.clear();
    chunk.sent += count;
    if (chunk.sent == chunk.bytes.size()) output_.pop_front();
  }
  return true;
}

bool Connection::fill(std::size_t bytes) {
  std::array<char, 16 * kibibyte> buffer;
  while (input_.size() < bytes) {
    const std::span room(buffer.data(), std::min(buffer.size(), bytes - input_.size()));
    const std::size_t count = os::receive_some(socket(), room, input_descriptors_);
    if (count == 0) return false;
    if (input_descriptors_.size() > most_descriptors)
      fail<Corrupt>("a message has too many descriptors");
    input_.append(buffer.data(), count);
  }
  return true;
}

std::optional<Frame> Connection::receive() {
  if (!fill(header_bytes)) return std::nullopt;
  const auto header = decode<Header>(input_);
  if (header.body_bytes > largest_body_ || header.descriptors > most_descriptors) {
    fail<Corrupt>("a message claims {} bytes and {} descriptors", header.body_bytes,
                  header.descriptors);
  }
  const std::size_t body_start = header_bytes + batches_of(header.descriptors);
  if (!fill(body_start + header.body_bytes)) return std::nullopt;
  Frame frame{header.kind,
              input_.substr(body_start),
              {input_descriptors_.begin(), input_descriptors_.end()}};
  input_ = {};
  input_descriptors_.clear();
  frame.truncated = std::erase(frame.descriptors, nullptr) > 0;
  if (!frame.truncated && frame.descriptors.size() != header.descriptors) {
    fail<Corrupt>("a message has {} of its {} descriptors", frame.descriptors.size(),
                  header.descriptors);
  }
  return frame;
}

std::optional<Frame> Connection::exchange(Frame request, Deadline deadline,
                                          const std::function<void()>& check) {
  queue(std::move(request));
  while (!flush()) {
    if (!os::wait_for(socket(), POLLOUT, deadline)) return std::nullopt;
  }
  while (true) {
    const Deadline slice = std::min(deadline, Deadline::after(2 * interrupt_period));
    if (os::wait_for(socket(), POLLIN, slice)) {
      if (auto reply = receive()) return reply;
    } else if (deadline.expired()) {
      return std::nullopt;
    } else if (check) {
      check();
    }
  }
}

}  // namespace tensorbus::keeper

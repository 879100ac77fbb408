// One process's end of a two-way link, by tensorbus or by a peer.
#pragma once

#include <cstring>
#include <memory>

#include "steps.hpp"

using Note = std::array<std::uint64_t, 8>;

/// A full step, as the sender has it and as the receiver should find it.
struct FullStep {
  Decoded decoded;
  UpstreamStep packed;
};

/// Each receive compares every byte with what it expects.
class Link {
 public:
  virtual ~Link() = default;
  virtual void send(const Note& note) = 0;
  virtual void send(const FullStep& step) = 0;
  [[nodiscard]] virtual bool receive(const Note& expected) = 0;
  [[nodiscard]] virtual bool receive(const FullStep& expected) = 0;
};

/// A link over a peer that carries plain structures. It lends their memory, so a peer that can
/// work in place copies nothing.
template <class Wire>
class LinkOver final : public Link {
 public:
  template <class... Arguments>
  explicit LinkOver(Arguments&&... arguments) : wire_(std::forward<Arguments>(arguments)...) {}

  void send(const Note& note) override {
    wire_.template send<Note>([&](Note& room) { room = note; });
  }
  void send(const FullStep& step) override {
    wire_.template send<UpstreamStep>([&](UpstreamStep& room) { room.pack(step.decoded); });
  }
  bool receive(const Note& expected) override { return receive_equal(expected); }
  bool receive(const FullStep& expected) override { return receive_equal(expected.packed); }

 private:
  template <class T>
  bool receive_equal(const T& expected) {
    return wire_.template receive<T>(
        [&](const T& found) { return std::memcmp(&found, &expected, sizeof(T)) == 0; });
  }

  Wire wire_;
};

/// The two sides are 0 and 1. These are defined only if the build found the library.
std::unique_ptr<Link> link_by_zeromq(const std::string& folder, int side);
std::unique_ptr<Link> link_by_iceoryx(int side);

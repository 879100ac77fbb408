// The messages between two ranks on different hosts. Each is dealt with before the next is begun,
// and none points into a user's memory, so no call has to outlast its messages.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "group/window.hpp"
#include "net/link.hpp"

namespace tensorbus::group {

/// What a reader waits on, and so is written after all else: some bytes, and then the first eight
/// of them in one store.
struct Seal {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::array<std::byte, 64> contents{};
};

struct Head {
  enum class Kind : std::uint32_t {
    /// Copies part of some shared memory into its namesake on another host.
    mirror,
    question,
    /// To the oldest question that has none.
    answer,
    /// The same, with an ErrorKind as its object and a reason as its payload.
    refusal,
  };

  std::uint64_t checksum = 0;
  Kind kind = Kind::mirror;
  std::uint32_t unused = 0;
  std::uint64_t payload_checksum = 0;
  std::int64_t payload_bytes = 0;
  std::uint64_t object = 0;
  std::int64_t offset = 0;
  Seal seal{};
};

static_assert(sizeof(Head) == 128);

class Wire : Immovable {
 public:
  static constexpr std::int64_t largest_payload = 4 << 20;

  class Reader {
   public:
    /// Where the payload is to go. If null, it is only lent to arrive().
    [[nodiscard]] virtual Memory place_for(const Head& head) = 0;
    virtual void arrive(const Head& head, std::span<const std::byte> payload) = 0;

   protected:
    ~Reader() = default;
  };

  Wire(std::shared_ptr<net::Port> port, keeper::Connection control, Deadline deadline);

  [[nodiscard]] net::Link& link() noexcept { return link_; }

  /// The payload must not change until it has arrived. Its owner is kept for as long as needed.
  void send(Head head, std::span<const std::byte> payload, std::shared_ptr<const void> owner);
  /// Reads what has come. False if nothing had. Throws PeerDied or Corrupt, once it is of no use.
  bool advance(Reader& reader);

 private:
  struct Outgoing {
    std::vector<std::byte> first;
    std::shared_ptr<const void> owner{};
    net::Transfer of_first{};
    net::Transfer of_rest{};
  };

  void take_head(Reader& reader);
  void finish(Reader& reader);

  net::Link link_;
  std::deque<Outgoing> outgoing_;
  std::vector<std::byte> first_;
  /// These three are of a message whose payload is yet to be given to the reader.
  std::optional<Head> head_;
  Memory place_;
  std::span<std::byte> payload_;
  std::vector<std::byte> lent_;
  net::Transfer receiving_;
};

}  // namespace tensorbus::group

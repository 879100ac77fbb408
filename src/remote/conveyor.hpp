// Moves strided pieces of any device's memory over a link, in loads of which several are in flight.
// A load that is one unbroken piece, in memory that UCX reaches, goes straight from or to its
// place. Any other passes through a pinned buffer.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "memory/checksum.hpp"
#include "memory/lane.hpp"
#include "remote/wire.hpp"

namespace tensorbus::remote {

/// One message. Its pieces lie in it packed, in order. Each end heeds only its own side of them.
struct Load {
  static constexpr std::int64_t most_bytes = Lane::piece_bytes;
  static constexpr std::int64_t alignment = 16;

  std::vector<Transfer> pieces{};
  std::int64_t bytes = 0;

  [[nodiscard]] bool has_room_for(const Transfer& piece) const;
  void add(Transfer piece);
};

/// It serves one Fetch.
class Conveyor : Immovable {
 public:
  /// See Fetch::is_direct.
  Conveyor(Wire& wire, bool is_direct, std::optional<Stream> stream = {})
      : wire_(wire), is_direct_(is_direct), stream_(std::move(stream)) {}

  /// Each gives the checksum of it all.
  [[nodiscard]] std::uint64_t send(std::span<const Load> loads);
  [[nodiscard]] std::uint64_t receive(std::span<const Load> loads,
                                      const std::function<void(std::int64_t bytes)>& on_load);

 private:
  enum class End : std::uint8_t { sending, receiving };
  struct Flight {
    ByteRange range;
    /// Between the buffer and the pieces. None if it needs no buffer.
    std::vector<Transfer> copies{};
    net::Transfer transfer{};
  };

  [[nodiscard]] Flight prepare(const Load& load, End end);
  [[nodiscard]] std::byte* next_buffer(Backend& backend);
  void add_to_checksum(const ByteRange& range);

  Wire& wire_;
  bool is_direct_;
  std::optional<Stream> stream_;
  std::uint64_t checksum_ = 0;
  /// Each device's take turns, two buffers at a time.
  std::map<Backend*, std::vector<std::shared_ptr<Lane>>> lanes_;
  std::map<Backend*, std::size_t> buffers_taken_;
  /// Last, since UCX must let go of the buffers before they go.
  std::deque<Flight> flights_;
};

}  // namespace tensorbus::remote

// What a client and a server say once each has proved itself. Requests and their replies are frames
// on the control connection, where any reply may be a keeper::Failure. Data goes over UCX.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/limits.hpp"
#include "keeper/protocol.hpp"

namespace tensorbus::remote {

using keeper::Kind;

inline constexpr std::size_t largest_request = 16 * mebibyte;
inline constexpr std::size_t largest_reply = 4 * limits::manifest_bytes;

/// How long the server may wait for a name. A client that would wait longer asks again, so silence
/// always means trouble.
inline constexpr std::uint32_t longest_wait_microseconds = 200'000;

/// Gets an Offer, whose version the server then holds in place of any other.
struct Open {
  static constexpr Kind kind{100};
  std::string name;
  std::optional<std::uint64_t> newer_than{};
  std::uint32_t wait_microseconds = 0;

  static auto fields(auto& self) {
    return std::tie(self.name, self.newer_than, self.wait_microseconds);
  }
};

struct Offer {
  static constexpr Kind kind{101};
  std::uint64_t version = 0;
  std::optional<std::int64_t> step{};
  std::string run{};
  /// One for each part.
  std::vector<std::string> manifests{};

  static auto fields(auto& self) {
    return std::tie(self.version, self.step, self.run, self.manifests);
  }
};

/// The client takes the offer, and only now counts as a reader.
struct Accept {
  static constexpr Kind kind{102};
  std::uint64_t session = 0;

  static auto fields(auto& self) { return std::tie(self.session); }
};

struct Accepted {
  static constexpr Kind kind{103};
  bool live = false;
  /// Some of it is on a device that UCX reaches there.
  bool is_direct = false;

  static auto fields(auto& self) { return std::tie(self.live, self.is_direct); }
};

/// It has no reply.
using Release = keeper::Bare<Kind{104}>;

/// Checks records, by their positions in the index, against their publishers' checksums.
struct Verify {
  static constexpr Kind kind{105};
  std::vector<std::uint32_t> positions{};

  static auto fields(auto& self) { return std::tie(self.positions); }
};

using Verified = keeper::Bare<Kind{106}>;

/// For each index of the axes, a run of bytes.
struct Extract {
  std::uint32_t segment = 0;
  std::int64_t offset = 0;
  std::int64_t run = 0;
  /// The length and the stride of each, outermost first.
  std::vector<std::array<std::int64_t, 2>> axes{};

  static auto fields(auto& self) {
    return std::tie(self.segment, self.offset, self.run, self.axes);
  }
};

/// Each load comes as one message, and then Fetched does.
struct Fetch {
  static constexpr Kind kind{107};
  std::vector<std::vector<Extract>> loads{};
  /// One end cannot read all its bytes on the host, so both use the checksum that kernels have.
  bool is_direct = false;

  static auto fields(auto& self) { return std::tie(self.loads, self.is_direct); }
};

struct Fetched {
  static constexpr Kind kind{108};
  std::uint64_t checksum = 0;

  static auto fields(auto& self) { return std::tie(self.checksum); }
};

/// After Attached, the connection serves that channel alone, and Batches come.
struct Attach {
  static constexpr Kind kind{109};
  std::string name;
  std::int32_t index = 0;
  bool has_steps = false;
  /// The longest time between two batches.
  std::uint32_t pulse_microseconds = 0;
  std::uint32_t wait_microseconds = 0;

  static auto fields(auto& self) {
    return std::tie(self.name, self.index, self.has_steps, self.pulse_microseconds,
                    self.wait_microseconds);
  }
};

struct Attached {
  static constexpr Kind kind{110};
  std::int64_t capacity = 0;
  /// The number of the first message that will come.
  std::uint64_t first = 0;
  std::uint64_t dropped = 0;

  static auto fields(auto& self) { return std::tie(self.capacity, self.first, self.dropped); }
};

/// It has no reply.
struct Consumed {
  static constexpr Kind kind{111};
  /// All messages before this one.
  std::uint64_t until = 0;

  static auto fields(auto& self) { return std::tie(self.until); }
};

/// It has no reply.
using SawEnd = keeper::Bare<Kind{112}>;

/// One message of a channel.
struct Parcel {
  static constexpr std::size_t most_enclosed = 32 * kibibyte;

  /// Its tb_slot_header.
  std::array<std::uint64_t, 6> header{};
  /// If it is longer than may be enclosed, it follows the batch, and this is its checksum.
  std::string payload{};

  static auto fields(auto& self) { return std::tie(self.header, self.payload); }
};

/// It goes over UCX, followed in the same message by its checksum.
struct Batch {
  static constexpr std::size_t most_bytes = 256 * kibibyte;

  std::vector<Parcel> parcels{};
  std::uint64_t dropped = 0;
  /// What a reader gets after these.
  std::optional<keeper::Failure> end{};

  static auto fields(auto& self) { return std::tie(self.parcels, self.dropped, self.end); }
};

}  // namespace tensorbus::remote

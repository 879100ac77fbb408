// What clients and the keeper say to each other. Each request gets its reply or a Failure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tensorbus/error.hpp>
#include <tuple>
#include <vector>

namespace tensorbus::keeper {

/// Also covers what the keeper passes between clients: ledgers, liveness pages and summaries.
inline constexpr std::uint32_t protocol_version = 2;

enum class Kind : std::uint16_t {
  // These five, and the fields that they start with, are the same in every protocol version. A
  // keeper that has refused a Hello still takes a Stop, so any release can end any other's.
  hello = 1,
  welcome = 2,
  failure = 3,
  stop = 12,
  stopped = 13,

  commit = 4,
  committed = 5,
  open = 6,
  opened = 7,
  list = 8,
  listed = 9,
  remove = 10,
  removed = 11,
  withdraw = 19,
  withdrawn = 20,

  // These travel on a watching connection, and have no reply.
  restore = 14,
  retired = 15,
  closing = 16,

  // These pass between two keepers.
  take_over = 17,
  yielded = 18,
};

enum class Type : std::uint8_t { snapshot = 0, channel = 1 };

/// A part's place in its version. Parts that agree in all but `part` make one.
struct Portion {
  std::int32_t part = 0;
  std::int32_t parts = 1;
  std::optional<std::int64_t> step{};
  std::string run{};

  void check() const;

  static auto fields(auto& self) { return std::tie(self.part, self.parts, self.step, self.run); }
};

/// One part of a version, and often its only one, as its publisher states it. It travels with
/// descriptors: its ledger, its publisher's liveness page, and then its memory.
struct Entry {
  std::string name;
  Type type = Type::snapshot;
  /// Random. It makes a repeated commit harmless, and tells a stale holder from a current one.
  std::uint64_t id = 0;
  /// The publisher's session.
  std::uint64_t publisher = 0;
  std::int32_t pid = 0;
  bool persist = false;
  /// For listings. The keeper does not read it.
  std::string summary;
  Portion portion{};
  /// Rises with each commit of the publisher's.
  std::uint64_t sequence = 0;
  std::uint32_t memory_descriptors = 0;

  /// Throws unless it is of that type.
  void expect(Type wanted) const;

  static auto fields(auto& self) {
    return std::tie(self.name, self.type, self.id, self.publisher, self.pid, self.persist,
                    self.summary, self.portion, self.sequence, self.memory_descriptors);
  }
};

inline constexpr std::size_t ledger_descriptor = 0;
inline constexpr std::size_t liveness_descriptor = 1;
inline constexpr std::size_t first_memory_descriptor = 2;

struct Hello {
  static constexpr Kind kind = Kind::hello;
  std::uint32_t protocol = protocol_version;
  /// Random, and one for each Bus.
  std::uint64_t session = 0;
  std::int32_t pid = 0;
  /// This is the connection of the session's background thread.
  bool watching = false;

  static auto fields(auto& self) {
    return std::tie(self.protocol, self.session, self.pid, self.watching);
  }
};

struct Failure {
  static constexpr Kind kind = Kind::failure;
  ErrorKind error = ErrorKind::other;
  std::string message;

  static auto fields(auto& self) { return std::tie(self.error, self.message); }
};

template <Kind Which>
struct Bare {
  static constexpr Kind kind = Which;
  static auto fields(auto&) { return std::tie(); }
};

using Welcome = Bare<Kind::welcome>;
using List = Bare<Kind::list>;
using Stop = Bare<Kind::stop>;
using Stopped = Bare<Kind::stopped>;
/// The session has marked its liveness page closed, or a ledger spent.
using Closing = Bare<Kind::closing>;
/// Sent again and again. Each gets a Restore of the next version, until one gets Yielded.
using TakeOver = Bare<Kind::take_over>;
/// It comes with the locked directory, or with nothing from a keeper that stays.
using Yielded = Bare<Kind::yielded>;

template <Kind Which>
struct Offer {
  static constexpr Kind kind = Which;
  Entry entry;

  static auto fields(auto& self) { return std::tie(self.entry); }
};

using Commit = Offer<Kind::commit>;
/// "I hold this." A keeper that lacks it takes it; one that knows it is stale answers Retired.
using Restore = Offer<Kind::restore>;

struct Committed {
  static constexpr Kind kind = Kind::committed;
  /// 0 for a part that has not made a version.
  std::uint64_t version = 0;

  static auto fields(auto& self) { return std::tie(self.version); }
};

struct Retired {
  static constexpr Kind kind = Kind::retired;
  std::uint64_t id = 0;

  static auto fields(auto& self) { return std::tie(self.id); }
};

struct Open {
  static constexpr Kind kind = Kind::open;
  std::string name;
  std::optional<std::uint64_t> version{};
  std::optional<std::uint64_t> newer_than{};
  /// Absent: answer NotFound, not Timeout, if it is not there now.
  std::optional<std::uint64_t> wait_microseconds{};
  /// Only looking: it takes no pin, and gets no memory.
  bool peek = false;

  static auto fields(auto& self) {
    return std::tie(self.name, self.version, self.newer_than, self.wait_microseconds, self.peek);
  }
};

/// As a reply, it comes with each part's descriptors in turn.
struct Status {
  static constexpr Kind kind = Kind::opened;
  /// Of the first part.
  Entry entry;
  std::uint64_t version = 0;
  /// Filled in for a listing or a peek.
  std::vector<std::int32_t> reader_pids{};
  std::vector<Entry> other_parts{};

  static auto fields(auto& self) {
    return std::tie(self.entry, self.version, self.reader_pids, self.other_parts);
  }
};

struct Listed {
  static constexpr Kind kind = Kind::listed;
  std::vector<Status> names;
  /// The sessions among their publishers that are alive, in order.
  std::vector<std::uint64_t> alive;
  /// Each part of a retired snapshot that readers still hold.
  std::vector<Status> lingering{};

  [[nodiscard]] bool is_alive(const Entry& entry) const;

  static auto fields(auto& self) { return std::tie(self.names, self.alive, self.lingering); }
};

struct Remove {
  static constexpr Kind kind = Kind::remove;
  std::string name;
  /// Random. It makes a repeated request harmless.
  std::uint64_t id = 0;
  std::uint32_t after_readers = 0;
  /// The ledger's id of the only version to remove. If that is no longer current, the request is
  /// done.
  std::optional<std::uint64_t> only{};

  static auto fields(auto& self) {
    return std::tie(self.name, self.id, self.after_readers, self.only);
  }
};

/// If done, it may come with a pipe, which ends once the keeper has let go of the memory.
struct Removed {
  static constexpr Kind kind = Kind::removed;
  bool done = false;
  std::uint32_t readers = 0;
  std::vector<std::int32_t> reader_pids{};

  static auto fields(auto& self) { return std::tie(self.done, self.readers, self.reader_pids); }
};

/// Discards each of the name's steps in which a part of this session's is waiting.
struct Withdraw {
  static constexpr Kind kind = Kind::withdraw;
  std::string name;

  static auto fields(auto& self) { return std::tie(self.name); }
};

using Withdrawn = Bare<Kind::withdrawn>;

}  // namespace tensorbus::keeper

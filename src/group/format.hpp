// What the ranks of a group share. All of it starts as zeros, and a page is only made when touched.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <tensorbus/device/team.hpp>

#include "base/limits.hpp"
#include "group/signature.hpp"
#include "sync/bell.hpp"
#include "sync/liveness.hpp"

namespace tensorbus::group {

/// Covers this file, the signature, and the messages of a join.
inline constexpr std::uint32_t format_version = 1;

/// One for each rank of the whole group. Only that rank writes it, but anyone rings its bell. Each
/// host has its own copy of all this memory, in which those who hear from a rank elsewhere write
/// for it.
struct Seat {
  sync::LivenessPage life;
  /// Set for good once some process has had this rank. Release: "taken".
  std::atomic<std::uint32_t> taken;
  /// The core on which it last had a long wait, counted from 1.
  std::atomic<std::int32_t> core;
  /// The cores that it may run on, a bit each.
  std::array<std::uint64_t, 16> cores;
  /// For its waits on signals and messages.
  sync::Bell bell;
  /// Zero unless it sleeps in a wait: then the wait's number, and below it 32 bits of vain looks.
  std::atomic<std::uint64_t> stall;
  /// What one of its kernels reported. These are written before the failure is recorded.
  std::atomic<gpu::detail::Fault> fault;
  std::atomic<std::uint64_t> seen;
  std::atomic<std::uint64_t> awaited;
  /// It aborted, broke off a call, or left before the group had failed.
  std::atomic<bool> lost;
};

enum class Cause : std::uint16_t {
  none,
  died,
  left,
  aborted,
  timed_out,
  gave_up,
  mismatched,
  kernel,
  cut_off,
  damaged,
};

struct alignas(8) Failure {
  Cause cause = Cause::none;
  /// Ranks of the whole group.
  std::uint16_t rank = 0;
  /// The other rank concerned, or the status of an abort.
  std::int32_t detail = 0;
};

/// The whole group's memory starts with this, and the seats follow.
struct alignas(128) WorldHeader {
  /// Written once, by whoever first sees a failure.
  std::atomic<Failure> failure;
};

/// A team's memory starts with this. Two slots and a tray for each rank follow, then a pipe for
/// each pair, then the semaphores.
struct TeamHeader {
  /// For waits in collectives.
  sync::Bell bell;
  /// Each is set by its rank. Release: "left".
  std::array<std::atomic<std::uint8_t>, limits::group_ranks> left;
  /// Set by a rank before it sends on the team's socket, and cleared once that is empty again.
  std::atomic<std::uint32_t> socket_taken;
};

[[nodiscard]] inline bool has_left(const TeamHeader& team, int rank, const Seat& seat) noexcept {
  return team.left.data()[rank].load(std::memory_order_acquire) != 0 ||  // Acquire: "left"
         seat.life.state() == sync::Life::closed;
}

/// What a rank says in one step of a collective. It uses its two slots in turn: once all have
/// posted a step, all have finished reading the one before.
struct alignas(64) Slot {
  static constexpr std::int64_t bulk_bytes = 256 * kibibyte;

  /// Steps count from 1. Release: "posted".
  std::atomic<std::uint64_t> step;
  Signature signature;
  /// A short note shares the step's cache line, and a longer one runs on into the bulk.
  std::array<std::byte, 40> note;
  /// The excess keeps the ranks' first lines out of one cache set.
  std::array<std::byte, bulk_bytes + 320> bulk;
};

/// Has a lane for each rank, so two ranks share two lanes. They swap them after each use: a core
/// writes lines that it has just read up to twice as fast as lines that another has.
struct alignas(128) Tray {
  static constexpr std::int64_t capacity = 128 * kibibyte;

  std::array<std::byte, capacity> bytes;
};

/// Where a tensor lies in symmetric memory. Region 0 is ordinary memory.
struct Location {
  std::uint64_t region = 0;
  std::int64_t offset = 0;
};

/// Starts each message in a pipe. If it gives a location, the receiver answers before any bytes.
struct Envelope {
  Signature signature;
  Location location;
};

/// How a receiver on a device takes a message.
enum class Answer : std::uint32_t { direct, staged, lend_staging };

/// A ring of bytes from one rank to another. Positions count all the bytes that ever passed.
struct Pipe {
  static constexpr std::int64_t capacity = 128 * kibibyte;

  /// Written by the sender. Release: "written".
  alignas(128) std::atomic<std::int64_t> written;
  /// Written by the sender, in messages between devices. Release: "stepped".
  std::atomic<std::uint64_t> senders_steps;
  /// Written by the receiver. Release: "read".
  alignas(128) std::atomic<std::int64_t> read;
  /// Written by the receiver: the end of the last envelope whose location it copied from.
  std::atomic<std::int64_t> fetched;
  /// Written by the receiver, in messages between devices. Release: "stepped".
  std::atomic<std::uint64_t> receivers_steps;
  std::atomic<Answer> answer;
  alignas(128) std::array<std::byte, capacity> bytes;
};

/// A stream waits until either half is set.
struct alignas(8) Flag {
  /// Written by streams.
  std::atomic<std::uint32_t> value;
  /// Written by the host of the rank that waits, once the group has failed.
  std::atomic<std::uint32_t> released;
};

/// From one rank's stream to another's. Each waits for its flag, clears it, and sets the other's.
struct Semaphore {
  /// The signaller's, whose host first sets it.
  Flag room;
  Flag full;
};

/// Each has two sets of semaphores, and a set has one from each rank to each.
enum class Track : std::uint8_t { collectives, senders, receivers };
inline constexpr int semaphore_sets = 6;

static_assert(sizeof(Seat) == 640 && sizeof(WorldHeader) == 128 && sizeof(TeamHeader) == 1280);
static_assert(offsetof(Slot, bulk) == 64 && sizeof(Slot) % 128 == 0);
static_assert(sizeof(Envelope) == 32 && offsetof(Pipe, bytes) == 256);
static_assert(std::atomic<Failure>::is_always_lock_free);

[[nodiscard]] constexpr std::int64_t world_bytes(std::size_t size) noexcept {
  return static_cast<std::int64_t>(sizeof(WorldHeader) + size * sizeof(Seat));
}

/// The semaphores have pages of their own, whatever the size of a page.
[[nodiscard]] constexpr std::int64_t in_large_pages(std::size_t bytes) noexcept {
  constexpr std::size_t page = 64 * kibibyte;
  return static_cast<std::int64_t>((bytes + page - 1) / page * page);
}

[[nodiscard]] constexpr std::int64_t semaphores_offset(std::size_t size) noexcept {
  return in_large_pages(sizeof(TeamHeader) + size * (2 * sizeof(Slot) + sizeof(Tray)) +
                        size * size * sizeof(Pipe));
}

[[nodiscard]] constexpr std::int64_t semaphores_bytes(std::size_t size) noexcept {
  return in_large_pages(semaphore_sets * size * size * sizeof(Semaphore));
}

[[nodiscard]] constexpr std::int64_t team_bytes(std::size_t size) noexcept {
  return semaphores_offset(size) + semaphores_bytes(size);
}

}  // namespace tensorbus::group

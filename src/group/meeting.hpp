// How ranks find each other. The first to come is the host: it listens in the bus's directory,
// admits the others, and tells them when all are there. If it goes before that, another takes over.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "group/team.hpp"
#include "keeper/connection.hpp"
#include "keeper/directory.hpp"

namespace tensorbus::group {

/// The format stays the first field in every version.
struct Arrival {
  static constexpr keeper::Kind kind{64};
  std::uint32_t format = format_version;
  std::string name;
  std::int32_t rank = 0;
  std::int32_t size = 0;

  static auto fields(auto& self) { return std::tie(self.format, self.name, self.rank, self.size); }
};

/// It comes with the world's file, and then the team's kit.
struct Admission {
  static constexpr keeper::Kind kind{65};
  std::uint64_t world = 0;
  std::uint64_t team = 0;

  static auto fields(auto& self) { return std::tie(self.world, self.team); }
};

/// The guest has taken its seat.
using Seated = keeper::Bare<keeper::Kind{66}>;
/// Everyone has.
using Start = keeper::Bare<keeper::Kind{67}>;

inline constexpr std::size_t largest_message = 64 * kibibyte;

/// How long a rank waits for the others of its host.
struct Patience {
  Deadline deadline;
  /// The host calls it while a rank is missing. It may end the wait, by throwing.
  std::function<void()> check = [] {};
};

/// Admits guests until all the other ranks of this host are seated. Nothing, if the deadline passes
/// first. Otherwise their connections, which await a Start.
[[nodiscard]] std::optional<std::vector<keeper::Connection>> admit_guests(
    int listener, const Arrival& own, const World& world, const keeper::Frame& admission,
    const Patience& patience);

/// These throw for a rank that comes with another format, or does not fit beside one that has come.
void check_format(std::uint32_t format);
void check_fits(int rank, int size, int other_rank, int other_size);
[[noreturn]] void fail_missing(int size, std::span<const std::int64_t> missing, bool came);

/// Returns once all the ranks of this host have come.
[[nodiscard]] Group meet(const keeper::Directory& directory, const Arrival& own,
                         const Patience& patience, const Spread& spread = {});

}  // namespace tensorbus::group

#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "group/sharing.hpp"

namespace tensorbus::resharding {

/// Each rank's scratch memory. It has two halves, so that a round takes only one step. That of a
/// rank on another host has a copy on this one, behind its porter's own.
class Scratch {
 public:
  /// A collective, which starts and ends with a reopen().
  explicit Scratch(group::Call& call);

  /// The half for that round.
  [[nodiscard]] std::byte* of(int rank, std::int64_t round) const noexcept;

 private:
  friend class Shipper;

  std::vector<group::Memory> by_rank_;
  /// Ranks know each one's by this plus its rank.
  std::uint64_t first_id_ = 0;
  std::vector<group::Exposures::Token> exposures_;
};

/// Sends what this rank has staged in a round, once to each other host that reads it.
class Shipper {
 public:
  Shipper(const Team& team, const Scratch& scratch, std::int64_t round) noexcept
      : team_(team), scratch_(scratch), round_(round) {}

  /// The range is within the round's half.
  void add(const std::set<int>& readers, std::int64_t begin, std::int64_t end);
  /// The step that follows shows that it has all arrived.
  void send() const;

 private:
  const Team& team_;
  const Scratch& scratch_;
  std::int64_t round_;
  /// For each host, the end of each range by its beginning.
  std::map<int, std::map<std::int64_t, std::int64_t>> ranges_;
};

}  // namespace tensorbus::resharding

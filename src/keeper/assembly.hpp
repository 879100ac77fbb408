// Parts that wait for the rest of their step. Where it is in doubt whether parts belong together,
// they are discarded: a step that is lost is followed by another, and a mixed one is wrong.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "keeper/version.hpp"

namespace tensorbus::keeper {

/// Whether they could be parts of one version.
[[nodiscard]] bool same_step(const Entry& first, const Entry& second);

class Assembly {
 public:
  /// Each name's, oldest first.
  using Waiting = std::map<std::string, std::vector<Part>, std::less<>>;

  explicit Assembly(std::function<void(Part)> discard) : discard_(std::move(discard)) {}

  [[nodiscard]] const Waiting& waiting() const noexcept { return waiting_; }
  /// For a message about the name: what its newest step lacks, or nothing.
  [[nodiscard]] std::string describe(std::string_view name) const;

  /// Gives all the parts of its step, in order, if it is the last. A part may be added again.
  [[nodiscard]] std::vector<Part> add(Part part);
  /// Notes who made the version, and discards the steps that they have left behind.
  void note(const Version& version);

  /// Discards each step that has such a part.
  void discard_steps(const std::function<bool(const Part&)>& chosen);
  /// Those that have lost a publisher, unless it asked for its part to persist and closed its Bus.
  void discard_abandoned();

 private:
  struct Member {
    std::uint64_t publisher = 0;
    std::uint64_t sequence = 0;
  };
  /// Who made each part of a name's last version. Unnamed runs are told apart by it.
  using Crew = std::vector<Member>;

  void discard_steps(std::vector<Part>& parts, const std::function<bool(const Part&)>& chosen);
  [[nodiscard]] Member* member_of(const Entry& entry);
  [[nodiscard]] bool is_superseded(const std::vector<Part>& parts, const Entry& entry);
  void make_room(std::vector<Part>& parts, const Entry& entry);
  void separate_runs(std::vector<Part>& parts);

  std::function<void(Part)> discard_;
  Waiting waiting_;
  std::map<std::string, Crew, std::less<>> crews_;
  /// The names of the crews, oldest first.
  std::deque<std::string> crew_names_;
};

}  // namespace tensorbus::keeper

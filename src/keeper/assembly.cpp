#include "keeper/assembly.hpp"

#include <set>

#include "base/error.hpp"

namespace tensorbus::keeper {
namespace {

/// Of each part. docs/limits.md gives it.
constexpr std::ptrdiff_t most_waiting_steps = 4;
constexpr std::size_t remembered_crews = 1024;
constexpr std::size_t most_shown_steps = 4;

/// What the parts of one version have in common.
auto step_of(const Entry& entry) {
  return std::tuple(entry.portion.parts, entry.portion.step, entry.portion.run);
}

/// Whether one publisher gave both for the same place, in this order.
bool precedes(const Entry& earlier, const Entry& later) {
  return earlier.publisher == later.publisher && earlier.portion.part == later.portion.part &&
         earlier.sequence < later.sequence;
}

/// Whether the publisher has started again, so that the earlier part is of another run.
bool is_undone_by(const Entry& earlier, const Entry& later) {
  return precedes(earlier, later) &&
         (earlier.portion.step >= later.portion.step || earlier.portion.run != later.portion.run);
}

bool is_abandoned(const Part& part) {
  const sync::Life life = part.publisher->state();
  return life == sync::Life::ended || (life == sync::Life::closed && !part.entry.persist);
}

std::vector<Part> extract(std::vector<Part>& parts,
                          const std::function<bool(const Part&)>& chosen) {
  std::vector<Part> kept;
  std::vector<Part> taken;
  for (Part& part : parts) (chosen(part) ? taken : kept).push_back(std::move(part));
  parts = std::move(kept);
  return taken;
}

std::string show_step(const Portion& portion) {
  return (portion.step ? text("step {}", *portion.step) : "the next version") +
         (portion.run.empty() ? "" : " of run " + quote(portion.run));
}

/// A part that seems to be lacking may be waiting under another step, run or count.
std::string show_other_steps(const std::vector<Part>& parts, const Entry& newest) {
  std::map<decltype(step_of({})), std::vector<std::int64_t>> others;
  for (const Part& part : parts) {
    if (same_step(part.entry, newest)) continue;
    others[step_of(part.entry)].push_back(part.entry.portion.part);
  }
  std::string shown;
  std::size_t count = 0;
  for (auto& [key, places] : others) {
    if (++count > most_shown_steps) return shown + ", and more";
    const auto& [total, step, run] = key;
    std::ranges::sort(places);
    shown += text("{} parts {} of {} for {}", count == 1 ? "; also waiting are" : ", and",
                  show_list(places), total, show_step({0, total, step, run}));
  }
  return shown;
}

}  // namespace

bool same_step(const Entry& first, const Entry& second) {
  return first.portion.step == second.portion.step && first.portion.parts == second.portion.parts &&
         first.portion.run == second.portion.run;
}

std::string Assembly::describe(std::string_view name) const {
  const auto found = waiting_.find(name);
  if (found == waiting_.end() || found->second.empty()) return {};
  const Entry& newest = found->second.back().entry;
  std::set<std::int64_t> missing;
  for (int part = 0; part < newest.portion.parts; ++part) missing.insert(part);
  for (const Part& part : found->second) {
    if (same_step(part.entry, newest)) missing.erase(part.entry.portion.part);
  }
  return text("; {} lacks parts {} of {}{}", show_step(newest.portion),
              show_list(std::vector(missing.begin(), missing.end())), newest.portion.parts,
              show_other_steps(found->second, newest));
}

std::vector<Part> Assembly::add(Part part) {
  const Entry entry = part.entry;
  std::vector<Part>& parts = waiting_[entry.name];
  const auto is_it = [&](const Part& other) { return other.entry.id == entry.id; };
  if (std::ranges::any_of(parts, is_it)) return {};
  discard_steps(parts, is_abandoned);
  if (is_abandoned(part) || is_superseded(parts, entry)) {
    discard_(std::move(part));
    return {};
  }
  make_room(parts, entry);
  parts.push_back(std::move(part));
  separate_runs(parts);
  const auto in_step = [&](const Part& other) { return same_step(other.entry, entry); };
  if (std::ranges::count_if(parts, in_step) < entry.portion.parts) return {};
  std::vector<Part> whole = extract(parts, in_step);
  std::ranges::sort(whole, {}, [](const Part& each) { return each.entry.portion.part; });
  return whole;
}

void Assembly::note(const Version& version) {
  if (version.parts.size() == 1) return;
  const std::string& name = version.first().entry.name;
  if (!crews_.contains(name)) crew_names_.push_back(name);
  Crew& crew = crews_[name];
  crew.clear();
  for (const Part& part : version.parts)
    crew.push_back({part.entry.publisher, part.entry.sequence});
  if (crew_names_.size() > remembered_crews) {
    crews_.erase(crew_names_.front());
    crew_names_.pop_front();
  }
  std::vector<Part>& parts = waiting_[name];
  discard_steps(parts, [&](const Part& part) {
    const auto place = static_cast<std::size_t>(part.entry.portion.part);
    return place < version.parts.size() && precedes(part.entry, version.parts[place].entry);
  });
  if (parts.empty()) waiting_.erase(name);
}

void Assembly::discard_steps(const std::function<bool(const Part&)>& chosen) {
  for (auto& [name, parts] : waiting_) discard_steps(parts, chosen);
  std::erase_if(waiting_, [](const auto& named) { return named.second.empty(); });
}

void Assembly::discard_abandoned() { discard_steps(is_abandoned); }

void Assembly::discard_steps(std::vector<Part>& parts,
                             const std::function<bool(const Part&)>& chosen) {
  std::set<decltype(step_of({}))> steps;
  for (const Part& part : parts) {
    if (chosen(part)) steps.insert(step_of(part.entry));
  }
  if (steps.empty()) return;
  const auto in_steps = [&](const Part& part) { return steps.contains(step_of(part.entry)); };
  for (Part& part : extract(parts, in_steps)) discard_(std::move(part));
}

Assembly::Member* Assembly::member_of(const Entry& entry) {
  const auto crew = crews_.find(entry.name);
  if (crew == crews_.end() || std::ssize(crew->second) != entry.portion.parts) return nullptr;
  Member& member = crew->second[static_cast<std::size_t>(entry.portion.part)];
  return member.publisher == entry.publisher ? &member : nullptr;
}

// After a keeper's death, parts arrive in any order.
bool Assembly::is_superseded(const std::vector<Part>& parts, const Entry& entry) {
  if (const Member* member = member_of(entry); member && entry.sequence < member->sequence) {
    return true;
  }
  return std::ranges::any_of(parts,
                             [&](const Part& other) { return is_undone_by(entry, other.entry); });
}

void Assembly::make_room(std::vector<Part>& parts, const Entry& entry) {
  const auto in_place = [&](const Part& other) {
    return other.entry.portion.part == entry.portion.part;
  };
  discard_steps(parts, [&](const Part& other) {
    if (!entry.portion.step && same_step(other.entry, entry) && precedes(other.entry, entry)) {
      fail<AlreadyExists>("its last part {} still waits for the others; tell them apart with step=",
                          entry.portion.part);
    }
    return is_undone_by(other.entry, entry) || (in_place(other) && same_step(other.entry, entry));
  });
  if (std::ranges::count_if(parts, in_place) < most_waiting_steps) return;
  const std::uint64_t oldest = std::ranges::find_if(parts, in_place)->entry.id;
  discard_steps(parts, [&](const Part& other) { return other.entry.id == oldest; });
}

// Those who made the last version may be what is left of a trainer that has been started again. So
// when they meet a newcomer in the newest part's step, they lose their parts. Should they live to
// publish another, they are newcomers too.
void Assembly::separate_runs(std::vector<Part>& parts) {
  const Entry newest = parts.back().entry;
  if (!newest.portion.run.empty()) return;
  std::set<std::uint64_t> veterans;
  bool has_newcomer = false;
  for (const Part& part : parts) {
    if (!same_step(part.entry, newest)) continue;
    if (member_of(part.entry) != nullptr) {
      veterans.insert(part.entry.publisher);
    } else {
      has_newcomer = true;
    }
  }
  if (!has_newcomer || veterans.empty()) return;
  for (Member& member : crews_.at(newest.name)) {
    if (veterans.contains(member.publisher)) member = {};
  }
  const auto is_theirs = [&](const Part& part) { return veterans.contains(part.entry.publisher); };
  for (Part& part : extract(parts, is_theirs)) discard_(std::move(part));
}

}  // namespace tensorbus::keeper

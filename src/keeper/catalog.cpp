#include "keeper/catalog.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/settings.hpp"
#include "os/reaper.hpp"

namespace tensorbus::keeper {
namespace {

bool is_recorded(const Ledger& ledger, const History* last) {
  return last != nullptr && last->id != 0 && last->id == ledger.version_id();
}

void check_fits_one_reply(const Version& version) {
  std::size_t count = 0;
  for (const Part& part : version.parts) count += first_memory_descriptor + part.memory.size();
  if (count <= first_memory_descriptor + limits::descriptors) return;
  fail<InvalidArgument>("its parts take {} descriptors, and the limit is {}; publish copies", count,
                        limits::descriptors);
}

}  // namespace

Catalog::Catalog(const std::filesystem::path& journal, std::function<void(const Entry&)> on_retired)
    : journal_(journal),
      on_retired_(std::move(on_retired)),
      assembly_([this](Part part) { retire(std::move(part)); }),
      grace_(Deadline::after(std::chrono::seconds(1))) {
  for (const auto& [name, history] : journal_.names())
    awaited_ += history.fate == Fate::current ? 1 : 0;
}

std::vector<const Part*> Catalog::parts() const {
  std::vector<const Part*> all;
  for (const auto& [name, version] : versions_) {
    for (const Part& part : version.parts) all.push_back(&part);
  }
  for (const auto& [name, parts] : returning_) {
    for (const auto& [place, part] : parts) all.push_back(&part);
  }
  for (const auto& [name, parts] : assembly_.waiting()) {
    for (const Part& part : parts) all.push_back(&part);
  }
  return all;
}

const Version* Catalog::find(const std::string& name) {
  const auto found = versions_.find(name);
  if (found == versions_.end()) return nullptr;
  const Part* orphan = found->second.orphan();
  if (orphan == nullptr) return &found->second;
  const bool closed = orphan->publisher->state() == sync::Life::closed;
  const Fate fate = closed ? Fate::publisher_closed : Fate::publisher_ended;
  end(name, orphan->entry.type == Type::channel ? Fate::read_to_end : fate, orphan->entry.pid);
  return nullptr;
}

std::string Catalog::absence(std::string_view name) const {
  const History* last = history(name);
  if (last == nullptr) return "there is no such name on this bus";
  switch (last->fate) {
    case Fate::removed: return text("it was removed, at version {}", last->version);
    case Fate::bus_stopped: return "it went when the bus was stopped";
    case Fate::read_to_end: return "it was a channel, which has been read to its end";
    case Fate::publisher_closed:
    case Fate::publisher_ended:
      return text(
          "it went when its publisher (process {}) {}; publish with persist=True to keep it",
          last->publisher_pid,
          last->fate == Fate::publisher_closed ? "closed its Bus" : "exited or died");
    default:
      return "it was lost when the keeper died, as no process held its newest version, or the "
             "next keeper had no descriptors for it; load or publish it again";
  }
}

Part Catalog::adopt(Entry entry, const os::Descriptors& descriptors) {
  check_name(entry.name);
  entry.portion.check();
  if (descriptors.size() != first_memory_descriptor + entry.memory_descriptors)
    fail<Corrupt>("a version came with {} descriptors, not those it lists", descriptors.size());
  Ledger ledger = Ledger(descriptors[ledger_descriptor]).reopen();
  auto publisher = publishers_[entry.publisher].lock();
  if (!publisher) {
    std::erase_if(publishers_, [](const auto& known) { return known.second.expired(); });
    publisher = std::make_shared<sync::Liveness>(descriptors[liveness_descriptor]);
    publishers_[entry.publisher] = publisher;
  }
  return {std::move(entry),
          std::move(ledger),
          std::move(publisher),
          {descriptors.begin() + first_memory_descriptor, descriptors.end()}};
}

// If it throws, the version still has its parts.
void Catalog::install(const std::string& name, Version& version) {
  const bool awaited = awaits(name);
  journal_.record(name, {version.number, version.id, Fate::current, version.first().entry.pid});
  awaited_ -= awaited ? 1 : 0;
  retire(name);
  const Version& installed = versions_.emplace(name, std::move(version)).first->second;
  for (const Part& part : installed.parts) part.ledger.set_version(installed.number);
  assembly_.note(installed);
  log_event(text("{} is at version {}, from process {}", quote(name), installed.number,
                 installed.first().entry.pid));
}

void Catalog::admit(Part part) {
  const std::string name = part.entry.name;
  if (const Version* current = find(name)) current->first().entry.expect(part.entry.type);
  Version version{{}, part.entry.id, journal_.next_version(name)};
  version.parts =
      part.entry.portion.parts == 1 ? std::vector{std::move(part)} : assembly_.add(std::move(part));
  if (version.parts.empty()) return;
  try {
    check_fits_one_reply(version);
    for (const Part& each : version.parts) each.ledger.set_version_id(version.id);
    install(name, version);
  } catch (const Error&) {
    for (Part& each : version.parts) retire(std::move(each));
    throw;
  }
}

void Catalog::bring_back(Part part) {
  const std::string name = part.entry.name;
  if (versions_.contains(name)) return;
  const Portion portion = part.entry.portion;
  auto& returned = returning_[name];
  if (!returned.empty() && !same_step(returned.begin()->second.entry, part.entry)) {
    fail<Corrupt>("part {} of {} came back with another step than the others", portion.part,
                  quote(name));
  }
  returned.emplace(portion.part, std::move(part));
  if (std::ssize(returned) < portion.parts) return;
  const History last = *history(name);
  Version version{{}, last.id, last.version};
  for (auto& [place, each] : returned) version.parts.push_back(std::move(each));
  returning_.erase(name);
  install(name, version);
}

std::uint64_t Catalog::commit(Entry entry, const os::Descriptors& descriptors) {
  Part part = adopt(entry, descriptors);
  const Ledger ledger = part.ledger;
  const History* last = history(entry.name);
  // A publisher whose keeper died before answering asks again.
  if (is_recorded(ledger, last)) ledger.set_version(last->version);
  if (ledger.version() == 0) {
    admit(std::move(part));
  } else {
    static_cast<void>(restore(std::move(entry), descriptors));
  }
  return ledger.version() == Ledger::withdrawn ? 0 : ledger.version();
}

bool Catalog::restore(Entry entry, const os::Descriptors& descriptors) {
  Part part = adopt(std::move(entry), descriptors);
  const std::string name = part.entry.name;
  const Ledger ledger = part.ledger;
  if (ledger.retired()) {
    lingering_.add(part);
    return false;
  }
  const History* last = history(name);
  if (is_recorded(ledger, last) && last->may_return()) {
    ledger.set_version(last->version);
    bring_back(std::move(part));
    static_cast<void>(find(name));
  } else if (ledger.version() == 0 && part.entry.portion.parts > 1) {
    admit(std::move(part));
  } else {
    // With no number, its publisher gave up waiting. The commit may still arrive, and must fail.
    ledger.retire();
    lingering_.add(part);
  }
  return !ledger.retired();
}

// The last close of a large memfd takes seconds, and the keeper must not stall for it.
void Catalog::retire(Part part, os::SharedDescriptor after) {
  struct Closing {
    os::SharedDescriptor last;
    os::Descriptors first;
  };
  part.ledger.retire();
  lingering_.add(part);
  on_retired_(part.entry);
  os::release_soon(std::make_shared<Closing>(Closing{std::move(after), std::move(part.memory)}));
}

void Catalog::retire(const std::string& name, const os::SharedDescriptor& after) {
  if (auto version = versions_.extract(name)) {
    for (Part& part : version.mapped().parts) retire(std::move(part), after);
  }
  if (auto returned = returning_.extract(name)) {
    for (auto& [place, part] : returned.mapped()) retire(std::move(part));
  }
}

void Catalog::remove(const std::string& name, std::uint64_t request,
                     const os::SharedDescriptor& after) {
  const History last = *history(name);
  journal_.record(name, {last.version, request, Fate::removed, last.publisher_pid});
  retire(name, after);
  log_event(text("{} was removed", quote(name)));
}

bool Catalog::remove_leftovers(const std::string& name) {
  bool found = false;
  assembly_.discard_steps([&](const Part& part) {
    const bool left = part.entry.name == name && part.publisher->state() != sync::Life::alive;
    found |= left;
    return left;
  });
  return found;
}

void Catalog::withdraw(const std::string& name, std::uint64_t publisher) {
  assembly_.discard_steps([&](const Part& part) {
    return part.entry.name == name && part.entry.publisher == publisher;
  });
}

// A name that ends by itself ends even if the disk is full. The next keeper then finds it retired.
void Catalog::end(const std::string& name, Fate fate, std::optional<std::int32_t> pid) {
  if (const History* last = history(name)) {
    try {
      journal_.record(name, {last->version, last->id, fate, pid.value_or(last->publisher_pid)});
    } catch (const Error& error) {
      log(error.what());
    }
  }
  if (fate != Fate::lost) retire(name);
  log_event(text("{} has ended: {}", quote(name), absence(name)));
}

void Catalog::end_orphans() {
  for (auto next = versions_.begin(); next != versions_.end();) {
    static_cast<void>(find(std::string(next++->first)));
  }
  for (auto next = returning_.begin(); next != returning_.end();) {
    const auto& [name, parts] = *next++;
    const auto orphaned = [](const auto& placed) { return placed.second.orphaned(); };
    if (std::ranges::any_of(parts, orphaned)) end(std::string(name), Fate::publisher_ended);
  }
  assembly_.discard_abandoned();
  lingering_.forget_released();
}

void Catalog::end_all() {
  std::vector<std::string> names;
  for (const auto& [name, history] : journal_.names()) {
    if (history.may_return()) names.push_back(name);
  }
  for (const std::string& name : names) end(name, Fate::bus_stopped);
  assembly_.discard_steps([](const Part&) { return true; });
  awaited_ = 0;
}

bool Catalog::awaits(std::string_view name) const {
  const History* last = history(name);
  return awaits_any() && last != nullptr && last->fate == Fate::current &&
         !versions_.contains(name);
}

void Catalog::end_grace() {
  std::vector<std::string> names;
  for (const auto& [name, history] : journal_.names()) {
    if (awaits(name)) names.push_back(name);
  }
  for (const std::string& name : names) end(name, Fate::lost);
  awaited_ = 0;
}

}  // namespace tensorbus::keeper

#include "keeper/catalog.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/settings.hpp"
#include "os/reaper.hpp"

namespace tensorbus::keeper {

Catalog::Catalog(const std::filesystem::path& journal, std::function<void(const Entry&)> on_retired)
    : journal_(journal),
      on_retired_(std::move(on_retired)),
      grace_(Deadline::after(std::chrono::seconds(1))) {
  for (const auto& [name, history] : journal_.names())
    awaited_ += history.fate == Fate::current ? 1 : 0;
}

const Version* Catalog::find(const std::string& name) {
  const auto found = versions_.find(name);
  if (found == versions_.end()) return nullptr;
  if (!found->second.orphaned()) return &found->second;
  const bool closed = found->second.publisher->state() == sync::Life::closed;
  const Fate fate = closed ? Fate::publisher_closed : Fate::publisher_ended;
  end(name, found->second.entry.type == Type::channel ? Fate::read_to_end : fate);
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
      return "it was lost when the keeper died, as no process held its newest version; load or "
             "publish it again";
  }
}

Version Catalog::adopt(Entry entry, const os::Descriptors& descriptors) {
  check_name(entry.name);
  if (descriptors.size() < first_memory_descriptor)
    fail<Corrupt>("a version came without its ledger");
  Ledger ledger = Ledger(descriptors[ledger_descriptor]).reopen();
  auto publisher = publishers_[entry.publisher].lock();
  if (!publisher) {
    std::erase_if(publishers_, [](const auto& known) { return known.second.expired(); });
    publisher = std::make_shared<sync::Liveness>(descriptors[liveness_descriptor]);
    publishers_[entry.publisher] = publisher;
  }
  return {std::move(entry),
          0,
          std::move(ledger),
          std::move(publisher),
          {descriptors.begin() + first_memory_descriptor, descriptors.end()}};
}

void Catalog::install(Version version) {
  const std::string name = version.entry.name;
  const bool awaited = awaits(name);
  journal_.record(name, {version.number, version.entry.id, Fate::current, version.entry.pid});
  awaited_ -= awaited ? 1 : 0;
  if (const auto old = versions_.find(name); old != versions_.end()) retire(old);
  const Version& installed = versions_.emplace(name, std::move(version)).first->second;
  installed.ledger.set_version(installed.number);
}

std::uint64_t Catalog::commit(Entry entry, const os::Descriptors& descriptors) {
  Version version = adopt(entry, descriptors);
  // A publisher whose keeper died before answering asks again.
  const std::uint64_t committed = version.ledger.version();
  const History* last = history(entry.name);
  if (const bool recorded = last != nullptr && last->id == entry.id; recorded || committed != 0) {
    const std::uint64_t number = recorded ? last->version : committed;
    static_cast<void>(restore(std::move(entry), descriptors));
    return number;
  }
  if (const Version* current = find(entry.name)) current->entry.expect(entry.type);
  const std::uint64_t number = version.number = journal_.next_version(entry.name);
  install(std::move(version));
  return number;
}

bool Catalog::restore(Entry entry, const os::Descriptors& descriptors) {
  const std::string name = entry.name;
  const History* last = history(name);
  if (last == nullptr || last->id != entry.id || !last->may_return()) {
    // With no number, its publisher gave up waiting. The commit may still arrive, and must fail.
    const Ledger ledger = adopt(std::move(entry), descriptors).ledger;
    if (ledger.version() == 0) ledger.set_version(Ledger::withdrawn);
    return false;
  }
  if (!versions_.contains(name)) {
    Version version = adopt(std::move(entry), descriptors);
    version.number = last->version;
    install(std::move(version));
  }
  return find(name) != nullptr;
}

// The last close of a large memfd takes seconds, and the keeper must not stall for it.
void Catalog::retire(Versions::iterator version, os::SharedDescriptor after) {
  struct Closing {
    os::SharedDescriptor last;
    os::Descriptors first;
  };
  auto node = versions_.extract(version);
  on_retired_(node.mapped().entry);
  os::release_soon(
      std::make_shared<Closing>(Closing{std::move(after), std::move(node.mapped().memory)}));
}

void Catalog::remove(const std::string& name, std::uint64_t request, os::SharedDescriptor after) {
  const History last = *history(name);
  journal_.record(name, {last.version, request, Fate::removed, last.publisher_pid});
  if (const auto found = versions_.find(name); found != versions_.end())
    retire(found, std::move(after));
}

// A name that ends by itself ends even if the disk is full. The next keeper then finds it orphaned.
void Catalog::end(const std::string& name, Fate fate) {
  if (const History* last = history(name)) {
    try {
      journal_.record(name, {last->version, last->id, fate, last->publisher_pid});
    } catch (const Error& error) {
      log(error.what());
    }
  }
  if (const auto found = versions_.find(name); found != versions_.end()) retire(found);
}

void Catalog::end_orphans() {
  for (auto next = versions_.begin(); next != versions_.end();) {
    const auto version = next++;
    if (version->second.orphaned()) static_cast<void>(find(std::string(version->first)));
  }
}

void Catalog::end_all() {
  std::vector<std::string> names;
  for (const auto& [name, history] : journal_.names()) {
    if (history.may_return()) names.push_back(name);
  }
  for (const std::string& name : names) end(name, Fate::bus_stopped);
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

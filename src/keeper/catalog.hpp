#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/deadline.hpp"
#include "keeper/journal.hpp"
#include "keeper/ledger.hpp"
#include "keeper/protocol.hpp"
#include "sync/liveness.hpp"

namespace tensorbus::keeper {

struct Version {
  Entry entry;
  std::uint64_t number = 0;
  Ledger ledger;
  std::shared_ptr<const sync::Liveness> publisher;
  os::Descriptors memory;

  /// It does not persist and its publisher has closed or died, or it has been read to its end.
  [[nodiscard]] bool orphaned() const {
    if (entry.type == Type::channel) return ledger.spent();
    return !entry.persist && publisher->state() != sync::Life::alive;
  }
};

/// The keeper's names: which version of each is current, and why the others went.
class Catalog {
 public:
  using Versions = std::map<std::string, Version, std::less<>>;

  /// `on_retired` hears of each version that is replaced or ended.
  Catalog(const std::filesystem::path& journal, std::function<void(const Entry&)> on_retired);

  [[nodiscard]] const Versions& versions() const noexcept { return versions_; }
  /// Ends the name first if it is orphaned.
  [[nodiscard]] const Version* find(const std::string& name);
  [[nodiscard]] const History* history(std::string_view name) const { return journal_.find(name); }
  /// Why find() gave nothing.
  [[nodiscard]] std::string absence(std::string_view name) const;

  [[nodiscard]] std::uint64_t commit(Entry entry, const os::Descriptors& descriptors);
  /// False if that version has been replaced or ended.
  [[nodiscard]] bool restore(Entry entry, const os::Descriptors& descriptors);
  /// `after` is closed once the version's memory has been.
  void remove(const std::string& name, std::uint64_t request, os::SharedDescriptor after);
  void end_orphans();
  void end_all();

  /// After a keeper's death, holders have a moment to bring names back before they count as lost.
  [[nodiscard]] bool awaits(std::string_view name) const;
  [[nodiscard]] bool awaits_any() const noexcept { return awaited_ > 0; }
  [[nodiscard]] Deadline grace() const noexcept {
    return awaits_any() ? grace_ : Deadline::never();
  }
  void end_grace();

 private:
  [[nodiscard]] Version adopt(Entry entry, const os::Descriptors& descriptors);
  void install(Version version);
  void end(const std::string& name, Fate fate);
  void retire(Versions::iterator version, os::SharedDescriptor after = {});

  Journal journal_;
  std::function<void(const Entry&)> on_retired_;
  Versions versions_;
  /// One mapping and one descriptor for each publisher, however many names it has.
  std::map<std::uint64_t, std::weak_ptr<const sync::Liveness>> publishers_;
  Deadline grace_;
  std::size_t awaited_ = 0;
};

}  // namespace tensorbus::keeper

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/deadline.hpp"
#include "keeper/assembly.hpp"
#include "keeper/journal.hpp"
#include "keeper/lingering.hpp"
#include "keeper/version.hpp"

namespace tensorbus::keeper {

/// The keeper's names: which version of each is current, and why the others went.
class Catalog : Immovable {
 public:
  using Versions = std::map<std::string, Version, std::less<>>;

  /// `on_retired` hears of each part that is replaced, ended or discarded.
  Catalog(const std::filesystem::path& journal, std::function<void(const Entry&)> on_retired);

  [[nodiscard]] const Versions& versions() const noexcept { return versions_; }
  [[nodiscard]] const Lingering& lingering() const noexcept { return lingering_; }
  /// Those of the versions, and then those that wait for others.
  [[nodiscard]] std::vector<const Part*> parts() const;
  [[nodiscard]] bool empty() const noexcept {
    return versions_.empty() && assembly_.waiting().empty();
  }
  /// Ends the name first if it is orphaned.
  [[nodiscard]] const Version* find(const std::string& name);
  [[nodiscard]] const History* history(std::string_view name) const { return journal_.find(name); }
  /// Why find() gave nothing.
  [[nodiscard]] std::string absence(std::string_view name) const;
  /// A clause to add to a message, if parts of the name are waiting.
  [[nodiscard]] std::string lack(std::string_view name) const { return assembly_.describe(name); }

  /// 0 for a part that has not made a version.
  [[nodiscard]] std::uint64_t commit(Entry entry, const os::Descriptors& descriptors);
  /// False if that part has been replaced, ended or discarded.
  [[nodiscard]] bool restore(Entry entry, const os::Descriptors& descriptors);
  /// `after` is closed once the version's memory has been.
  void remove(const std::string& name, std::uint64_t request, const os::SharedDescriptor& after);
  /// Discards the name's waiting parts that were left to persist. False if it has none.
  bool remove_leftovers(const std::string& name);
  /// Discards the name's steps in which that publisher has a part waiting.
  void withdraw(const std::string& name, std::uint64_t publisher);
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
  [[nodiscard]] Part adopt(Entry entry, const os::Descriptors& descriptors);
  void admit(Part part);
  void bring_back(Part part);
  void install(const std::string& name, Version& version);
  void end(const std::string& name, Fate fate, std::optional<std::int32_t> pid = {});
  void retire(const std::string& name, const os::SharedDescriptor& after = {});
  void retire(Part part, os::SharedDescriptor after = {});

  Journal journal_;
  std::function<void(const Entry&)> on_retired_;
  Versions versions_;
  Assembly assembly_;
  Lingering lingering_;
  /// What has come back so far of the versions that the last keeper had, by part.
  std::map<std::string, std::map<std::int32_t, Part>, std::less<>> returning_;
  /// One mapping and one descriptor for each publisher, however many names it has.
  std::map<std::uint64_t, std::weak_ptr<const sync::Liveness>> publishers_;
  Deadline grace_;
  std::size_t awaited_ = 0;
};

}  // namespace tensorbus::keeper

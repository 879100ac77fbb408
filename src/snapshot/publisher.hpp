#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "keeper/client.hpp"
#include "keeper/ledger.hpp"
#include "memory/location.hpp"
#include "snapshot/manifest.hpp"
#include "snapshot/spares.hpp"

namespace tensorbus {

/// What a publisher says of a version, apart from its tensors.
struct Terms {
  std::string name;
  bool persist = false;
  bool writable = false;
  Metadata metadata;
  keeper::Portion portion;
  bool checksum = false;
  /// How each tensor is sharded, if any is. It outlives the commit. Several shards of one tensor
  /// are named as in an Index.
  const ShardedTensors* sharded = nullptr;

  /// From any of the public options, checked.
  [[nodiscard]] static Terms of(std::string_view name, const auto& options) {
    Terms terms{std::string(name),
                options.persist,
                options.writable,
                options.metadata,
                {options.part, options.parts, options.step, options.run}};
    terms.check();
    return terms;
  }

  void check() const;
};

/// A version's memory, ready to commit.
struct Contents {
  std::vector<Share> shares;
  std::vector<TensorRecord> tensors;
  std::int64_t nbytes = 0;
  /// The publisher can still write it.
  bool live = false;
  /// Kept for as long as the version is current.
  std::shared_ptr<const void> attachment{};
  /// The device of each share's tensors. If empty, each is on the device of its memory.
  std::vector<Backend*> devices{};
  /// Where this process has each share.
  std::vector<Place> bases{};
};

void check_tensor_count(std::size_t count);
void check_tensor_name(std::string_view name);

/// One session's side of publishing.
class Publisher : Immovable {
 public:
  Publisher(const std::filesystem::path& directory, Duration connect_timeout)
      : client_(directory, connect_timeout) {}

  [[nodiscard]] keeper::Client& client() noexcept { return client_; }

  [[nodiscard]] std::uint64_t commit(const Terms& terms, const keeper::Ledger& ledger,
                                     Contents contents);
  /// They last until the last part that this session published in that place is retired.
  [[nodiscard]] std::shared_ptr<Spares> spares(const Terms& terms);

  /// Notes that a version shares the caller's own memory.
  void note_loan(const std::string& name, const keeper::Ledger& ledger);
  /// Removes the current version, and this session's waiting parts.
  void remove(const std::string& name, Deadline deadline);
  /// Removes the version that this session's last part joins, or else the current one, once that
  /// many readers have opened it. When this returns, no reader holds it, or any earlier loan under
  /// the name. A newer version is left alone.
  void remove_after_readers(const std::string& name, std::uint32_t readers, Deadline deadline);

  void close();

 private:
  [[nodiscard]] std::vector<keeper::Ledger> loans(const std::string& name);
  void note_commit(const Terms& terms, const keeper::Ledger& ledger);
  [[nodiscard]] std::optional<keeper::Ledger> last_part(const std::string& name);
  /// Of the version to remove. It waits for a part to join one, and withdraws a part that has not
  /// by the deadline.
  [[nodiscard]] keeper::Ledger ledger_to_remove(const std::string& name, Deadline deadline);

  keeper::Client client_;
  // The process lock guards all three.
  std::map<std::pair<std::string, int>, std::weak_ptr<Spares>> spares_;
  std::multimap<std::string, std::weak_ptr<os::Descriptor>> loans_;
  /// The last part under each of the names that were last published in parts, oldest first.
  std::vector<std::pair<std::string, keeper::Ledger>> last_parts_;
};

}  // namespace tensorbus

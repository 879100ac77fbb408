#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "os/descriptor.hpp"

namespace tensorbus::keeper {

/// The memfd in which a version, or each of its parts, keeps what must outlive a keeper: its
/// number, who has read it, and its manifest. Locks on it are pins: whoever has a view of the
/// memory holds one.
class Ledger {
 public:
  [[nodiscard]] static Ledger create();
  /// Throws Corrupt if the file is no ledger.
  explicit Ledger(os::SharedDescriptor file);

  [[nodiscard]] const os::SharedDescriptor& descriptor() const noexcept { return file_; }
  /// A writable description of its own, which shares no pin with this one.
  [[nodiscard]] Ledger reopen() const;

  /// Written by the publisher, once, before the commit.
  void write_manifest(std::string_view manifest) const;
  [[nodiscard]] std::string manifest() const;

  /// Written by the keeper. 0 before the commit, and `withdrawn` if there is never to be one.
  static constexpr std::uint64_t withdrawn = UINT64_MAX;
  void set_version(std::uint64_t version) const;
  [[nodiscard]] std::uint64_t version() const;
  /// Written by the keeper, before the journal hears of the version. It is the same in all parts.
  void set_version_id(std::uint64_t id) const;
  [[nodiscard]] std::uint64_t version_id() const;
  /// Written by a keeper, after which none hands the memory out again.
  void retire() const;
  [[nodiscard]] bool retired() const;

  /// Written by each reader, once it has mapped the version and while it pins it. A session counts
  /// once.
  void add_reader(std::uint64_t session) const;
  [[nodiscard]] std::uint32_t reader_count() const;

  /// Written by the last reader of a channel to see its end.
  void mark_spent() const;
  [[nodiscard]] bool spent() const;

  /// A read-only description that pins the version until it is closed and unmapped everywhere. The
  /// locked byte is the reader's process id, so the kernel keeps the list of holders.
  [[nodiscard]] os::SharedDescriptor pin_for_reader(std::int32_t pid) const;
  [[nodiscard]] os::SharedDescriptor pin_for_publisher() const;

  [[nodiscard]] bool pinned() const;
  [[nodiscard]] bool pinned_by_readers() const;
  [[nodiscard]] std::vector<std::int32_t> reader_pids() const;

 private:
  [[nodiscard]] std::uint64_t word_at(std::int64_t offset) const;
  [[nodiscard]] os::SharedDescriptor pin(std::int64_t byte) const;

  os::SharedDescriptor file_;
};

}  // namespace tensorbus::keeper

#include "snapshot/publisher.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/codec.hpp"
#include "base/limits.hpp"
#include "snapshot/integrity.hpp"

namespace tensorbus {
namespace {

constexpr std::size_t remembered_parts = 64;

constexpr auto is_gone = [](const auto& entry) { return entry.second.expired(); };

/// Now and then, so that the cost for each insertion stays small.
void prune(auto& table) {
  if (table.size() % 64 == 63) std::erase_if(table, is_gone);
}

void wait_for_readers(const keeper::Ledger& ledger, Deadline deadline) {
  if (poll_until(deadline, [&] { return !ledger.pinned_by_readers(); })) return;
  fail<Timeout>("a reader still holds version {}", ledger.version());
}

Table table_of(std::vector<TensorRecord> records, const ShardedTensors* sharded) {
  Table table{.tensors = std::move(records)};
  std::ranges::sort(table.tensors, {}, &TensorRecord::name);
  if (sharded == nullptr) return table;
  std::unordered_map<Layout, std::uint32_t> numbers;
  const Layout whole = Layout::whole();
  for (TensorRecord& record : table.tensors) {
    const Sharded& tensor = sharded->at(record.name);
    if (tensor.layout == whole) continue;
    const auto [known, is_new] = numbers.try_emplace(tensor.layout, table.layouts.size());
    if (is_new) table.layouts.push_back(tensor.layout.encode());
    record.sharding = {known->second, tensor.global_shape, tensor.rank};
    record.name = record.name.substr(0, record.name.find(TensorRecord::shard_mark));
  }
  return table;
}

std::vector<std::uint64_t> checksums_of(const Table& table, std::span<const Place> bases) {
  std::vector<const TensorRecord*> records;
  records.reserve(table.tensors.size());
  for (const TensorRecord& record : table.tensors) records.push_back(&record);
  return checksums_of(records, bases);
}

}  // namespace

void Terms::check() const {
  check_name(name);
  portion.check();
  for (const auto& [key, value] : metadata) {
    if (is_utf8(key) && is_utf8(value)) continue;
    fail<InvalidArgument>("the metadata under {} is not valid UTF-8", quote(key));
  }
}

void check_tensor_count(std::size_t count) {
  if (count <= limits::tensors) return;
  fail<InvalidArgument>("it has {} tensors, and the limit is {}", count, limits::tensors);
}

void check_tensor_name(std::string_view name) {
  in_context("tensor", name, [&] { check_name(name); });
}

std::uint64_t Publisher::commit(const Terms& terms, const keeper::Ledger& ledger,
                                Contents contents) {
  Summary summary{contents.tensors.size(),
                  contents.nbytes,
                  {},
                  terms.writable,
                  contents.live || terms.writable};
  const Table table = table_of(std::move(contents.tensors), terms.sharded);
  Manifest manifest{.metadata = terms.metadata, .table = encode(table)};
  if (terms.checksum) manifest.checksums = checksums_of(table, contents.bases);
  os::Descriptors descriptors{ledger.descriptor()};
  for (std::size_t index = 0; index < contents.shares.size(); ++index) {
    const Share& share = contents.shares[index];
    const Backend* device = contents.devices.empty() ? share.backend : contents.devices[index];
    summary.copied |= manifest.segments.emplace_back(SegmentRecord::of(share, *device)).copied;
    if (share.bytes > 0)
      summary.memory[share.backend->name()] += static_cast<std::uint64_t>(share.bytes);
    for (const Share::Part& part : share.parts) descriptors.push_back(part.descriptor);
    if (std::ranges::count(summary.devices, device->name()) == 0) {
      summary.devices.push_back(device->name());
    }
  }
  std::ranges::sort(summary.devices);
  if (descriptors.size() - 1 > limits::descriptors) {
    fail<InvalidArgument>("it lies in {} separate allocations, and the limit is {}; publish a copy",
                          descriptors.size() - 1, limits::descriptors);
  }
  ledger.write_manifest(encode(manifest));
  const std::uint64_t version =
      client_.commit({.name = terms.name,
                      .persist = terms.persist,
                      .summary = encode(summary),
                      .portion = terms.portion},
                     std::move(descriptors), std::move(contents.attachment));
  note_commit(terms, ledger);
  return version;
}

void Publisher::note_commit(const Terms& terms, const keeper::Ledger& ledger) {
  const os::ProcessLock lock;
  std::erase_if(last_parts_, [&](const auto& last) { return last.first == terms.name; });
  if (terms.portion.parts > 1) last_parts_.emplace_back(terms.name, ledger);
  if (last_parts_.size() > remembered_parts) last_parts_.erase(last_parts_.begin());
}

std::shared_ptr<Spares> Publisher::spares(const Terms& terms) {
  const os::ProcessLock lock;
  prune(spares_);
  std::weak_ptr<Spares>& known = spares_[{terms.name, terms.portion.part}];
  std::shared_ptr<Spares> spares = known.lock();
  if (!spares) known = spares = std::make_shared<Spares>();
  return spares;
}

void Publisher::note_loan(const std::string& name, const keeper::Ledger& ledger) {
  const os::ProcessLock lock;
  prune(loans_);
  loans_.emplace(name, ledger.descriptor());
}

std::vector<keeper::Ledger> Publisher::loans(const std::string& name) {
  std::vector<keeper::Ledger> ledgers;
  const os::ProcessLock lock;
  for (auto [loan, last] = loans_.equal_range(name); loan != last; ++loan) {
    if (auto ledger = loan->second.lock()) ledgers.emplace_back(std::move(ledger));
  }
  return ledgers;
}

std::optional<keeper::Ledger> Publisher::last_part(const std::string& name) {
  const os::ProcessLock lock;
  const auto last = std::ranges::find(last_parts_, name, &decltype(last_parts_)::value_type::first);
  return last == last_parts_.end() ? std::nullopt : std::optional(last->second);
}

void Publisher::remove(const std::string& name, Deadline deadline) {
  const auto part = last_part(name);
  const bool was_waiting = part && part->version() == 0;
  if (part) client_.withdraw(name, *part);
  try {
    client_.remove({name}, deadline);
  } catch (const NotFound&) {
    if (!was_waiting) throw;
  }
}

keeper::Ledger Publisher::ledger_to_remove(const std::string& name, Deadline deadline) {
  const auto part = last_part(name);
  if (!part) {
    const auto current = client_.open({.name = name, .peek = true}, {});
    return keeper::Ledger(current.descriptors[keeper::ledger_descriptor]);
  }
  const auto decided = [&] {
    client_.check_open();
    return part->version() != 0;
  };
  const bool in_time = poll_until(deadline, decided);
  // The last part may still reach the keeper first, and then there is a version after all.
  if (!in_time) client_.withdraw(name, *part);
  if (part->version() != keeper::Ledger::withdrawn) return *part;
  if (!in_time) {
    fail<Timeout>("the other parts did not come, so its part was withdrawn; nobody has read it");
  }
  fail<NotFound>(
      "its part was discarded, and nobody has read it: another rank has ended, or has gone on "
      "without it");
}

void Publisher::remove_after_readers(const std::string& name, std::uint32_t readers,
                                     Deadline deadline) {
  if (readers > limits::counted_readers) {
    fail<InvalidArgument>("after_readers is {}, and the limit is {}", readers,
                          limits::counted_readers);
  }
  const std::vector<keeper::Ledger> lent = loans(name);
  const keeper::Ledger current = ledger_to_remove(name, deadline);
  const std::uint64_t version = current.version();
  for (const keeper::Ledger& ledger : lent) {
    if (ledger.version() != version) wait_for_readers(ledger, deadline);
  }
  client_.remove({.name = name, .after_readers = readers, .only = current.version_id()}, deadline);
  // If it was replaced meanwhile, the keeper did not wait for its readers.
  wait_for_readers(current, deadline);
  // Another part's pins may outlast the first's, which are all that the keeper looks at.
  for (const keeper::Ledger& ledger : lent) wait_for_readers(ledger, deadline);
}

void Publisher::close() {
  client_.close();
  std::vector<std::shared_ptr<Spares>> kept;
  {
    const os::ProcessLock lock;
    for (const auto& [place, spares] : spares_) kept.push_back(spares.lock());
    last_parts_.clear();
  }
  for (const auto& spares : kept) {
    if (spares) spares->clear();
  }
}

}  // namespace tensorbus

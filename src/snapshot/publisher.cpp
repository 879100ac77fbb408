#include "snapshot/publisher.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/limits.hpp"

namespace tensorbus {
namespace {

constexpr auto is_gone = [](const auto& entry) { return entry.second.expired(); };

/// Now and then, so that the cost for each insertion stays small.
void prune(auto& table) {
  if (table.size() % 64 == 63) std::erase_if(table, is_gone);
}

void wait_for_readers(const keeper::Ledger& ledger, Deadline deadline) {
  if (poll_until(deadline, [&] { return !ledger.pinned_by_readers(); })) return;
  fail<Timeout>("a reader still holds version {}", ledger.version());
}

}  // namespace

void Terms::check() const {
  check_name(name);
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
  Summary summary{terms.step, contents.tensors.size(), contents.nbytes,
                  {},         terms.writable,          contents.live || terms.writable};
  Manifest manifest{.metadata = terms.metadata, .tensors = std::move(contents.tensors)};
  std::ranges::sort(manifest.tensors, {}, &TensorRecord::name);
  os::Descriptors descriptors{ledger.descriptor()};
  for (std::size_t index = 0; index < contents.shares.size(); ++index) {
    const Share& share = contents.shares[index];
    const Backend* device = contents.devices.empty() ? share.backend : contents.devices[index];
    summary.copied |= manifest.segments.emplace_back(SegmentRecord::of(share, *device)).copied;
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
  return client_.commit({.name = terms.name, .persist = terms.persist, .summary = encode(summary)},
                        std::move(descriptors), std::move(contents.attachment));
}

std::shared_ptr<Spares> Publisher::spares(const std::string& name) {
  const os::ProcessLock lock;
  prune(spares_);
  std::weak_ptr<Spares>& known = spares_[name];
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

void Publisher::remove_after_readers(const std::string& name, std::uint32_t readers,
                                     Deadline deadline) {
  if (readers > limits::counted_readers) {
    fail<InvalidArgument>("after_readers is {}, and the limit is {}", readers,
                          limits::counted_readers);
  }
  const std::vector<keeper::Ledger> lent = loans(name);
  const auto current = client_.open({.name = name, .peek = true}, {});
  for (const keeper::Ledger& ledger : lent) {
    if (ledger.version() != current.status.version) wait_for_readers(ledger, deadline);
  }
  client_.remove({.name = name, .after_readers = readers, .only = current.status.entry.id},
                 deadline);
  // If it was replaced meanwhile, the keeper did not wait for its readers.
  wait_for_readers(keeper::Ledger(current.descriptors[keeper::ledger_descriptor]), deadline);
}

void Publisher::close() {
  client_.close();
  std::vector<std::shared_ptr<Spares>> kept;
  {
    const os::ProcessLock lock;
    for (const auto& [name, spares] : spares_) kept.push_back(spares.lock());
  }
  for (const auto& spares : kept) {
    if (spares) spares->clear();
  }
}

}  // namespace tensorbus

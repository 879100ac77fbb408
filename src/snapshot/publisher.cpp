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
  for (const Share& share : contents.shares) {
    manifest.segments.push_back(SegmentRecord::of(share));
    for (const Share::Part& part : share.parts) descriptors.push_back(part.descriptor);
    if (std::ranges::count(summary.devices, share.backend->name()) == 0) {
      summary.devices.push_back(share.backend->name());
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

bool Publisher::is_lending(const std::string& name) {
  const os::ProcessLock lock;
  const auto [first, last] = loans_.equal_range(name);
  return std::any_of(first, last, [](const auto& loan) {
    const os::SharedDescriptor ledger = loan.second.lock();
    return ledger && keeper::Ledger(ledger).pinned_by_readers();
  });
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

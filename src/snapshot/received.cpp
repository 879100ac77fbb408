#include "snapshot/received.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "device/registry.hpp"
#include "keeper/ledger.hpp"

namespace tensorbus {
namespace {

std::vector<Share> shares_of(std::span<const SegmentRecord> segments,
                             std::span<const keeper::Holding> parts) {
  os::Descriptors memory;
  for (const keeper::Holding& part : parts) {
    memory.insert(memory.end(), part.descriptors.begin() + keeper::first_memory_descriptor,
                  part.descriptors.end());
  }
  std::vector<Share> shares;
  auto next = memory.begin();
  for (const SegmentRecord& record : segments) {
    Share share{record.copied ? &host_backend() : &find_backend(record.device, record.uuid),
                record.bytes,
                {},
                record.handle,
                record.identity};
    if (std::ssize(record.parts) > memory.end() - next) {
      fail<Corrupt>("it came without some of its memory");
    }
    for (const std::int64_t bytes : record.parts) share.parts.push_back({*next++, bytes});
    shares.push_back(std::move(share));
  }
  return shares;
}

}  // namespace

Summary summary_of(const keeper::Status& status) {
  auto whole = decode<Summary>(status.entry.summary);
  for (const keeper::Entry& entry : status.other_parts) {
    const auto part = decode<Summary>(entry.summary);
    whole.tensor_count += part.tensor_count;
    whole.nbytes = static_cast<std::int64_t>(static_cast<std::uint64_t>(whole.nbytes) +
                                             static_cast<std::uint64_t>(part.nbytes));
    whole.devices.insert(whole.devices.end(), part.devices.begin(), part.devices.end());
    whole.writable &= part.writable;
    whole.live |= part.live;
    whole.copied |= part.copied;
  }
  std::ranges::sort(whole.devices);
  whole.devices.erase(std::ranges::unique(whole.devices).begin(), whole.devices.end());
  return whole;
}

Described::Described(const keeper::Client::Found& found, ReadCache& known)
    : summary(summary_of(found.status)) {
  std::vector<Manifest> manifests;
  for (const keeper::Holding& part : found.parts()) {
    const keeper::Ledger ledger(part.descriptors[keeper::ledger_descriptor]);
    Manifest& manifest = manifests.emplace_back(Manifest::read(ledger.manifest()));
    metadata.merge(manifest.metadata);
    segments.insert(segments.end(), manifest.segments.begin(), manifest.segments.end());
    publishers.push_back(
        std::make_unique<sync::Liveness>(part.descriptors[keeper::liveness_descriptor]));
  }
  index = known.index(found.status.entry.name, manifests);
  index->check_bounds(segments);
  summary.tensor_count = index->tensors().size();
  for (std::size_t part = 0; part < manifests.size(); ++part) {
    const auto& own = manifests[part].checksums;
    if (!own) continue;
    checksums.resize(index->first_position(part));
    checksums.insert(checksums.end(), own->begin(), own->end());
    checksums.resize(index->first_position(manifests.size()));
  }
}

bool Described::publishers_alive() const noexcept {
  return std::ranges::all_of(
      publishers, [](const auto& publisher) { return publisher->state() == sync::Life::alive; });
}

Received::Received(keeper::Client& client, const keeper::Client::Found& found,
                   std::shared_ptr<ReadCache> known)
    : Described(found, *known),
      version(found.status.version),
      cache(std::move(known)),
      hold(std::make_shared<Hold>(Hold{client.watcher(), found.parts()})),
      shares(shares_of(segments, hold->parts)) {
  const bool host_memory =
      std::ranges::any_of(shares, [](const Share& share) { return share.backend->is_host(); });
  for (const keeper::Holding& part : hold->parts) {
    hold->pins.push_back(
        std::make_unique<Pin>(part.descriptors[keeper::ledger_descriptor], host_memory));
    hold->watcher->add_reading({hold, &part});
  }
}

}  // namespace tensorbus

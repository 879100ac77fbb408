#include "snapshot/opened.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "device/registry.hpp"
#include "keeper/ledger.hpp"
#include "snapshot/arrangement.hpp"

namespace tensorbus {
namespace {

std::vector<Share> shares_of(const Manifest& manifest,
                             std::span<const os::SharedDescriptor> memory) {
  std::vector<Share> shares;
  for (const SegmentRecord& record : manifest.segments) {
    Share share{record.copied ? &host_backend() : &find_backend(record.device, record.uuid),
                record.bytes,
                {},
                record.handle,
                record.identity};
    if (record.parts.size() > memory.size()) fail<Corrupt>("it came without some of its memory");
    for (const std::int64_t bytes : record.parts) {
      share.parts.push_back({memory.front(), bytes});
      memory = memory.subspan(1);
    }
    shares.push_back(std::move(share));
  }
  return shares;
}

/// Maps each of a version's segments when a tensor first needs it.
class Mapper {
 public:
  Mapper(const Received& received, tb_access access)
      : received_(received), access_(access), mapped_(received.shares.size()) {}

  Tensor tensor(const TensorRecord& record) {
    auto& [storage, base] = mapped_[record.segment];
    if (!storage) {
      const Share& share = received_.shares[record.segment];
      auto segment = share.bytes > 0 ? Segment::open(share, access_) : nullptr;
      base = segment ? segment->address() : nullptr;
      // In this order, the memory is unmapped before it is unpinned.
      using Owner = std::pair<std::shared_ptr<Hold>, std::shared_ptr<Segment>>;
      storage = Storage::mapped(*share.backend, access_ != TB_ACCESS_READ,
                                std::make_shared<Owner>(received_.hold, std::move(segment)));
    }
    return View{storage, base + record.offset, record.geometry, record.layout}.tensor();
  }

 private:
  const Received& received_;
  tb_access access_;
  std::vector<std::pair<std::shared_ptr<const Storage>, std::byte*>> mapped_;
};

/// Copies of the tensors, each on its own device, with their ties.
void copy_privately(const Tensors& sources, Tensors& tensors) {
  const Arrangement arrangement(sources, std::nullopt);
  std::vector<Tensor> regions;
  std::vector<Place> bases;
  for (const auto& [backend, bytes] : arrangement.regions()) {
    regions.push_back(empty({bytes}, uint8, backend->device()));
    bases.push_back(View::of(regions.back()).place());
  }
  arrangement.fill(bases, std::nullopt);
  for (const TensorRecord& record : arrangement.records()) {
    tensors.at(record.name) =
        View{View::of(regions[record.segment]).storage,
             bases[record.segment].address + record.offset, record.geometry, record.layout}
            .tensor();
  }
}

/// The chosen tensors, among those that each reader copies to their device.
std::vector<const TensorRecord*> copied_records(const Manifest& manifest, const auto& chosen) {
  std::vector<const TensorRecord*> records;
  for (const TensorRecord& record : manifest.tensors) {
    if (manifest.segments[record.segment].copied && chosen(record.name)) records.push_back(&record);
  }
  return records;
}

std::shared_ptr<DeviceCopies> copies_on_demand(const detail::Opened& opened) {
  const Manifest& manifest = opened.received->manifest;
  auto records = copied_records(
      manifest, [&](const std::string& name) { return !opened.private_names.contains(name); });
  if (records.empty()) return nullptr;
  return std::make_shared<DeviceCopies>(opened.sources, manifest, std::move(records), false);
}

}  // namespace

Received::Received(keeper::Client& client, keeper::Client::Found found)
    : version(found.status.version),
      summary(decode<Summary>(found.status.entry.summary)),
      manifest(
          Manifest::read(keeper::Ledger(found.descriptors[keeper::ledger_descriptor]).manifest())),
      publisher(found.descriptors[keeper::liveness_descriptor]),
      shares(shares_of(manifest,
                       std::span(found.descriptors).subspan(keeper::first_memory_descriptor))),
      hold(std::make_shared<Hold>()) {
  hold->watcher = client.watcher();
  hold->pin.emplace(
      found.descriptors[keeper::ledger_descriptor],
      std::ranges::any_of(shares, [](const Share& share) { return share.backend->is_host(); }));
  hold->holding = {std::move(found.status.entry), std::move(found.descriptors)};
  hold->watcher->add_reading({hold, &hold->holding});
}

namespace detail {

Opened Opened::map(std::shared_ptr<const Received> received, bool writable) {
  if (writable && !received->summary.writable) {
    fail<PermissionDenied>(
        "it was not published with writable=True; open it with private= to write "
        "to it locally");
  }
  Opened opened{std::move(received)};
  Mapper mapper(*opened.received, writable ? TB_ACCESS_WRITE : TB_ACCESS_READ);
  for (const TensorRecord& record : opened.received->manifest.tensors) {
    opened.sources.emplace_hint(opened.sources.end(), record.name, mapper.tensor(record));
  }
  opened.copies = copies_on_demand(opened);
  return opened;
}

const Tensor& Opened::source(std::string_view name) const {
  const auto found = sources.find(name);
  if (found != sources.end()) return found->second;
  fail<NotFound>("{} has no tensor {}", quote(received->hold->holding.entry.name), quote(name));
}

const Tensor& Opened::at(std::string_view name) const {
  const Tensor& found = source(name);
  return copies ? copies->at(name) : found;
}

Opened Opened::with_private(const std::vector<std::string>& names) const {
  Opened result = *this;
  std::set<std::string_view> fresh;
  for (const std::string& name : names) {
    static_cast<void>(source(name));
    if (result.private_names.insert(name).second) fresh.insert(name);
  }
  Mapper copy_on_write(*received, TB_ACCESS_COPY_ON_WRITE);
  Tensors to_copy;
  const Manifest& manifest = received->manifest;
  for (const TensorRecord& record : manifest.tensors) {
    if (!fresh.contains(record.name) || manifest.segments[record.segment].copied) continue;
    // Pages of live memory that this process has not written would keep changing under it.
    if (received->shares[record.segment].backend->is_host() && !received->summary.live) {
      result.sources.at(record.name) = copy_on_write.tensor(record);
    } else {
      to_copy.emplace(record.name, source(record.name));
    }
  }
  copy_privately(to_copy, result.sources);
  if (copies) {
    const auto is_fresh = [&](const std::string& name) { return fresh.contains(name); };
    result.sources =
        DeviceCopies(result.sources, manifest, copied_records(manifest, is_fresh), true).all();
    result.copies = copies_on_demand(result);
  }
  return result;
}

}  // namespace detail
}  // namespace tensorbus

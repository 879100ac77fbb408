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
    Share share{&find_backend(record.device, record.uuid),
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
  std::vector<std::byte*> bases;
  for (const auto& [backend, bytes] : arrangement.regions()) {
    regions.push_back(empty({bytes}, uint8, backend->device()));
    bases.push_back(View::of(regions.back()).data);
  }
  arrangement.fill(bases, std::nullopt);
  for (const TensorRecord& record : arrangement.records()) {
    tensors.at(record.name) =
        View{View::of(regions[record.segment]).storage, bases[record.segment] + record.offset,
             record.geometry, record.layout}
            .tensor();
  }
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
    opened.tensors.emplace_hint(opened.tensors.end(), record.name, mapper.tensor(record));
  }
  return opened;
}

const Tensor& Opened::at(std::string_view name) const {
  const auto found = tensors.find(name);
  if (found != tensors.end()) return found->second;
  fail<NotFound>("{} has no tensor {}", quote(received->hold->holding.entry.name), quote(name));
}

Opened Opened::with_private(const std::vector<std::string>& names) const {
  Opened result = *this;
  std::set<std::string_view> fresh;
  for (const std::string& name : names) {
    static_cast<void>(at(name));
    if (result.private_names.insert(name).second) fresh.insert(name);
  }
  Mapper copy_on_write(*received, TB_ACCESS_COPY_ON_WRITE);
  Tensors to_copy;
  for (const TensorRecord& record : received->manifest.tensors) {
    if (!fresh.contains(record.name)) continue;
    // Pages of live memory that this process has not written would keep changing under it.
    if (received->shares[record.segment].backend->is_host() && !received->summary.live) {
      result.tensors.at(record.name) = copy_on_write.tensor(record);
    } else {
      to_copy.emplace(record.name, at(record.name));
    }
  }
  copy_privately(to_copy, result.tensors);
  return result;
}

}  // namespace detail
}  // namespace tensorbus

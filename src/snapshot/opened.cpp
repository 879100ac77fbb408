#include "snapshot/opened.hpp"

#include <algorithm>
#include <set>

#include "snapshot/arrangement.hpp"
#include "snapshot/integrity.hpp"
#include "tensor/copy.hpp"

namespace tensorbus::detail {
namespace {

struct Mapped {
  std::shared_ptr<const Storage> storage;
  std::byte* base = nullptr;
};

Mapped map_segment(const Received& received, std::size_t index, tb_access access) {
  const Share& share = received.shares[index];
  auto segment = share.bytes > 0 ? Segment::open(share, access) : nullptr;
  std::byte* base = segment ? segment->address() : nullptr;
  // In this order, the memory is unmapped before it is unpinned.
  struct Owner {
    std::shared_ptr<Hold> hold;
    std::shared_ptr<Segment> segment;
  };
  return {Storage::mapped(*share.backend, access != TB_ACCESS_READ,
                          std::make_shared<Owner>(Owner{received.hold, std::move(segment)})),
          base};
}

View view_in(const Mapped& segment, const TensorRecord& record) {
  return {segment.storage, segment.base + record.offset, record.geometry, record.layout};
}

}  // namespace

std::shared_ptr<const Opened> Opened::map(std::shared_ptr<const Received> received, bool writable) {
  if (writable && !received->summary.writable) {
    fail<PermissionDenied>(
        "it was not published with writable=True; open it with private= to write "
        "to it locally");
  }
  auto opened = std::make_shared<Opened>();
  for (std::size_t index = 0; index < received->shares.size(); ++index) {
    Mapped segment = map_segment(*received, index, writable ? TB_ACCESS_WRITE : TB_ACCESS_READ);
    opened->bases_.push_back({segment.storage->backend, segment.base});
    opened->storages_.push_back(std::move(segment.storage));
  }
  opened->received_ = std::move(received);
  return opened;
}

std::shared_ptr<Opened> Opened::clone() const {
  auto other = std::make_shared<Opened>();
  other->received_ = received_;
  other->storages_ = storages_;
  other->bases_ = bases_;
  other->private_ = private_;
  return other;
}

const IndexedTensor& Opened::find(std::string_view name) const {
  const auto found = tensors().find(name);
  const std::string& own = received_->entry().name;
  if (found == tensors().end()) fail<NotFound>("{} has no tensor {}", quote(own), quote(name));
  if (found->second.conflict.empty()) return found->second;
  fail<InvalidArgument>("tensor {} of {}: {}", quote(name), quote(own), found->second.conflict);
}

Opened::Records Opened::records() const {
  Records all;
  for (const auto& [name, tensor] : tensors()) {
    all.insert(all.end(), tensor.records.begin(), tensor.records.end());
  }
  return all;
}

View Opened::view(const TensorRecord& record) const {
  if (const auto own = private_.find(record.name); own != private_.end()) {
    return View::of(own->second);
  }
  return view_in({storages_[record.segment], bases_[record.segment].address}, record);
}

Locate Opened::locator() const {
  return [this](const TensorRecord& record) {
    View found = view(record);
    return Region{Location::of(found.place()), std::move(found.geometry)};
  };
}

DeviceCopies& Opened::handed_out() const {
  std::call_once(once_, [this] {
    Tensors views;
    Records to_copy;
    for (const TensorRecord* record : records()) {
      views.emplace_hint(views.end(), record->name, view(*record).tensor());
      if (received_->segments[record->segment].copied && !private_.contains(record->name)) {
        to_copy.push_back(record);
      }
    }
    handed_out_.emplace(std::move(views), received_->segments, std::move(to_copy), false);
  });
  return *handed_out_;
}

const Tensor& Opened::at(const TensorRecord& record) const { return handed_out().at(record.name); }

const Tensors& Opened::all() const { return handed_out().all(); }

// Each stays on its own device, with its ties.
void Opened::copy_privately(const Records& records) {
  Tensors sources;
  for (const TensorRecord* record : records) sources.emplace(record->name, view(*record).tensor());
  const Arrangement arrangement(sources, std::nullopt);
  std::vector<Mapped> regions;
  std::vector<Place> bases;
  for (const auto& [backend, bytes] : arrangement.regions()) {
    const View region = View::of(empty({bytes}, uint8, backend->device()));
    regions.push_back({region.storage, region.data});
    bases.push_back(region.place());
  }
  arrangement.fill(bases, std::nullopt);
  for (const TensorRecord& record : arrangement.records()) {
    private_.insert_or_assign(record.name, view_in(regions[record.segment], record).tensor());
  }
}

std::shared_ptr<const Opened> Opened::with_copies(const Records& records) const {
  auto result = clone();
  result->copy_privately(records);
  return result;
}

std::shared_ptr<const Opened> Opened::with_private(const std::vector<std::string>& names) const {
  std::set<const TensorRecord*> fresh;
  for (const std::string& name : names) {
    for (const TensorRecord* record : find(name).records) {
      if (!private_.contains(record->name)) fresh.insert(record);
    }
  }
  auto result = clone();
  std::vector<Mapped> copy_on_write(bases_.size());
  Records to_copy;
  Records to_device;
  Tensors on_host;
  for (const TensorRecord* record : fresh) {
    // Pages of live memory that this process has not written would keep changing under it.
    const bool frozen_host = bases_[record->segment].backend->is_host() && !received_->summary.live;
    if (received_->segments[record->segment].copied) {
      to_device.push_back(record);
      on_host.emplace(record->name, view(*record).tensor());
    } else if (frozen_host) {
      Mapped& own = copy_on_write[record->segment];
      if (!own.storage) own = map_segment(*received_, record->segment, TB_ACCESS_COPY_ON_WRITE);
      result->private_.emplace(record->name, view_in(own, *record).tensor());
    } else {
      to_copy.push_back(record);
    }
  }
  result->copy_privately(to_copy);
  DeviceCopies copies(std::move(on_host), received_->segments, std::move(to_device), true);
  result->private_.insert(copies.all().begin(), copies.all().end());
  return result;
}

void Opened::wait_for_writers() const {
  wait_until_written(private_, std::nullopt);
  std::set<Backend*> devices;
  for (const Place& base : bases_) devices.insert(base.backend);
  for (Backend* device : devices) wait_for_device(*device);
}

void Opened::check_sums(const Records& records) const {
  if (received_->checksums.empty()) return;
  const auto given = [this](const TensorRecord* record) {
    return received_->checksums[received_->index->position_of(*record)];
  };
  Records summed;
  std::ranges::copy_if(records, std::back_inserter(summed),
                       [&](const TensorRecord* record) { return given(record).has_value(); });
  const std::vector<std::uint64_t> sums = checksums_of(summed, bases_);
  for (std::size_t index = 0; index < summed.size(); ++index) {
    if (given(summed[index]) == sums[index]) continue;
    fail<Corrupt>("tensor {} has changed since it was published: its checksum differs",
                  summed[index]->describe());
  }
}

}  // namespace tensorbus::detail

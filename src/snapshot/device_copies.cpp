#include "snapshot/device_copies.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "device/registry.hpp"
#include "snapshot/arrangement.hpp"

namespace tensorbus {
namespace {

std::int64_t begin_of(const TensorRecord& record) {
  return record.offset + record.geometry.extent().begin;
}

Backend& device_of(const SegmentRecord& segment) try {
  return find_backend(segment.device, segment.uuid);
} catch (const Error& error) {
  fail<Unsupported>("{}; read_into and save need no such device", error.what());
}

}  // namespace

DeviceCopies::DeviceCopies(Tensors tensors, std::span<const SegmentRecord> segments,
                           std::vector<const TensorRecord*> records, bool writable)
    : writable_(writable), tensors_(std::move(tensors)) {
  std::ranges::sort(records, {}, [](const TensorRecord* record) {
    return std::pair(record->segment, begin_of(*record));
  });
  for (const TensorRecord* record : records) {
    const SegmentRecord* segment = &segments[record->segment];
    const std::int64_t begin = begin_of(*record);
    if (groups_.empty() || groups_.back().segment != segment || begin >= groups_.back().end) {
      // Starting at an aligned offset keeps each member as aligned as it was.
      groups_.push_back({segment, begin - (begin % Arrangement::alignment), begin});
    }
    Group& group = groups_.back();
    group.end = std::max(group.end, record->offset + record->geometry.extent().end);
    group.members.push_back(record);
    group_of_.emplace(record->name, groups_.size() - 1);
  }
}

const Tensor& DeviceCopies::at(std::string_view name) {
  if (const auto found = group_of_.find(name); found != group_of_.end()) {
    const std::scoped_lock lock(mutex_);
    copy_to_device(groups_[found->second]);
  }
  return tensors_.find(name)->second;
}

const Tensors& DeviceCopies::all() {
  const std::scoped_lock lock(mutex_);
  for (Group& group : groups_) copy_to_device(group);
  return tensors_;
}

void DeviceCopies::copy_to_device(Group& group) {
  if (group.members.empty()) return;
  const TensorRecord& first = *group.members.front();
  const View& source = View::of(tensors_.at(first.name));
  const View bytes{source.storage,
                   source.data + (group.begin - first.offset),
                   {uint8, {group.end - group.begin}, {1}}};
  const View copy = in_context("tensor", first.name, [&] {
    return View::of(View(bytes).tensor().copy_to(device_of(*group.segment).device()));
  });
  log(text("{} is copied to {}", quote(first.name), copy.storage->backend->name()));
  const auto storage = std::make_shared<Storage>(*copy.storage);
  storage->writable = writable_;
  for (const TensorRecord* member : std::exchange(group.members, {})) {
    tensors_.at(member->name) =
        View{storage, copy.data + (member->offset - group.begin), member->geometry, member->layout}
            .tensor();
  }
}

}  // namespace tensorbus

#include "snapshot/index.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/codec.hpp"

namespace tensorbus {
namespace {

/// Nothing for a plain tensor.
std::optional<Layout> checked_layout(const TensorRecord& record, std::span<const Layout> layouts) {
  record.geometry.check();
  check_layout(record.layout, record.geometry.shape.size());
  if (!is_utf8(record.name)) fail<InvalidArgument>("{} is no name", quote(record.name));
  if (!record.sharding) return std::nullopt;
  const auto& [layout, global_shape, rank] = *record.sharding;
  if (layout >= layouts.size() ||
      layouts[layout].local_shape(global_shape, rank) != record.geometry.shape) {
    fail<InvalidArgument>("tensor {} does not fit its layout", quote(record.name));
  }
  return layouts[layout];
}

std::string show(const IndexedTensor& tensor) {
  const std::string kind = text("{} {}", tensor.dtype.name(), show_list(tensor.shape));
  if (!tensor.layout) return text("a part gave it as a plain {}", kind);
  return text("rank {} gave it as {} in {}", tensor.records.front()->rank(), kind,
              tensor.layout->describe());
}

void merge(IndexedTensor& known, const IndexedTensor& given) {
  if (!known.conflict.empty()) return;
  if (known.shape != given.shape || known.dtype != given.dtype || known.layout != given.layout) {
    known.conflict = text("its parts disagree: {}, and {}", show(known), show(given));
    return;
  }
  if (!known.layout) return;
  const int rank = given.records.front()->rank();
  const auto place = std::ranges::lower_bound(known.records, rank, {}, &TensorRecord::rank);
  if (place != known.records.end() && (*place)->rank() == rank) {
    known.conflict = text("two parts both gave the shard of rank {}", rank);
  } else {
    known.records.insert(place, given.records.front());
  }
}

}  // namespace

const TensorRecord& IndexedTensor::record_of(int rank) const {
  return **std::ranges::lower_bound(records, rank, {}, &TensorRecord::rank);
}

Index::Index(std::span<const Manifest> parts) try {
  std::vector<std::optional<Layout>> layout_of_record;
  for (const Manifest& part : parts) {
    sources_.push_back({part.table, part.segments.size(), records_.size()});
    auto table = decode<Table>(part.table);
    std::vector<Layout> layouts;
    layouts.reserve(table.layouts.size());
    for (const std::string& bytes : table.layouts) layouts.push_back(Layout::decode(bytes));
    const auto first_segment = static_cast<std::uint32_t>(reached_.size());
    reached_.resize(reached_.size() + part.segments.size());
    for (TensorRecord& record : table.tensors) {
      layout_of_record.push_back(checked_layout(record, layouts));
      if (record.segment >= part.segments.size()) {
        fail<InvalidArgument>("tensor {} has no segment", quote(record.name));
      }
      record.segment += first_segment;
      note_extent(records_.emplace_back(std::move(record)));
    }
  }
  for (TensorRecord& record : records_) add(record, layout_of_record[position_of(record)]);
} catch (const InvalidArgument& error) {
  fail<Corrupt>("its manifest is damaged: {}", error.what());
}

void Index::note_extent(const TensorRecord& record) {
  const Extent extent = record.geometry.extent();
  if (checked_add(record.offset, extent.begin) < 0) {
    fail<InvalidArgument>("tensor {} lies outside its segment", quote(record.name));
  }
  std::int64_t& reached = reached_[record.segment];
  reached = std::max(reached, checked_add(record.offset, extent.end));
}

void Index::add(TensorRecord& record, const std::optional<Layout>& layout) {
  IndexedTensor given{record.sharding ? record.sharding->global_shape : record.geometry.shape,
                      record.geometry.dtype,
                      layout,
                      {&record}};
  // Each table is in order of name, so the hint serves all of the first.
  const std::size_t known = tensors_.size();
  IndexedTensor& tensor = tensors_.try_emplace(tensors_.end(), record.name)->second;
  if (tensors_.size() > known) {
    tensor = std::move(given);
  } else {
    merge(tensor, given);
  }
  if (!first_special_ && (layout || !tensor.conflict.empty())) first_special_ = record.name;
  if (layout) record.name += TensorRecord::shard_mark + std::to_string(record.rank());
}

bool Index::describes(std::span<const Manifest> parts) const {
  return std::ranges::equal(sources_, parts, [](const Source& source, const Manifest& part) {
    return source.segments == part.segments.size() && source.table == part.table;
  });
}

void Index::check_bounds(std::span<const SegmentRecord> segments) const {
  const auto fits = [](std::int64_t reached, const SegmentRecord& segment) {
    return reached <= segment.bytes;
  };
  if (std::ranges::equal(reached_, segments, fits)) return;
  fail<Corrupt>("its manifest is damaged: a tensor lies outside its segment");
}

}  // namespace tensorbus

#include "remote/pull.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "device/registry.hpp"
#include "snapshot/staged.hpp"

namespace tensorbus::remote {
namespace {

using detail::Offered;
using detail::Staged;

/// The remote tensors, with addresses as if their segments lay here one after another. That lets
/// them be arranged as publish would, ties and all. Nothing reads through these addresses.
class StandIns : Immovable {
 public:
  explicit StandIns(const Offered& offered) {
    std::int64_t next = Arrangement::alignment;
    for (const SegmentRecord& segment : offered.segments()) {
      starts_.push_back(next);
      next = round_up(checked_add(next, checked_add(segment.bytes, 1)), Arrangement::alignment);
    }
    for (const auto& [name, tensor] : offered.index().tensors()) {
      in_context("tensor", name, [&, &found = tensor] { add(found); });
    }
  }

  [[nodiscard]] Region source_of(const View& view) const {
    const auto address = reinterpret_cast<std::intptr_t>(view.data);
    const auto start = std::prev(std::ranges::upper_bound(starts_, address));
    return {
        {&host_backend(), static_cast<std::uint32_t>(start - starts_.begin()), address - *start},
        view.geometry};
  }

  /// Both are by the records' names.
  Tensors tensors;
  ShardedTensors sharded;
  std::vector<const TensorRecord*> records;

 private:
  void add(const IndexedTensor& tensor) {
    if (!tensor.conflict.empty()) throw InvalidArgument(tensor.conflict);
    for (const TensorRecord* record : tensor.records) {
      std::byte* address = Bases().resolve({.offset = starts_[record->segment] + record->offset});
      tensors.emplace(record->name,
                      View{storage_, address, record->geometry, record->layout}.tensor());
      sharded.emplace(record->name,
                      Sharded{std::nullopt, tensor.shape, tensor.layout.value_or(Layout::whole()),
                              record->rank()});
      records.push_back(record);
    }
  }

  std::shared_ptr<const Storage> storage_ = Storage::mapped(host_backend(), false, nullptr);
  std::vector<std::int64_t> starts_;
};

Terms terms_of(const Offered& offered, const PullOptions& options) {
  Terms terms{.name = options.name.value_or(offered.name()),
              .persist = options.persist,
              .metadata = offered.metadata(),
              .portion = {.step = offered.first_offer().step, .run = offered.first_offer().run},
              .checksum = offered.has_checksums()};
  terms.check();
  return terms;
}

}  // namespace

std::uint64_t pull(Offered& offered, std::shared_ptr<Publisher> publisher,
                   const PullOptions& options) {
  const StandIns stand_ins(offered);
  check_tensor_count(stand_ins.records.size());
  Terms terms = terms_of(offered, options);
  terms.sharded = &stand_ins.sharded;
  Staged staged(std::move(publisher), std::move(terms), {stand_ins.tensors, options.device},
                Staged::Reuse::yes);
  Offered::Order order{.records = stand_ins.records, .progress = options.progress};
  for (const auto& [source, region, offset] : staged.arrangement().copies()) {
    if (source.geometry.size() == 0) continue;
    Region destination{Location::of(staged.bases()[region]),
                       Geometry::contiguous(source.geometry.shape, source.geometry.dtype)};
    destination.start.offset += offset;
    order.transfers.push_back(Transfer::between(destination, stand_ins.source_of(source)));
  }
  offered.fetch(order);
  return staged.commit();
}

}  // namespace tensorbus::remote

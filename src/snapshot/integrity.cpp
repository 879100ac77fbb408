#include "snapshot/integrity.hpp"

#include "memory/checksum.hpp"
#include "memory/copy_engine.hpp"
#include "memory/segment.hpp"

namespace tensorbus {
namespace {

/// What lies in the gaps of a view is somebody else's, and may change.
std::uint64_t checksum_of_packed_copy(Place source, const Geometry& geometry) {
  const auto memory = allocate_memory(*source.backend, geometry.nbytes());
  const ByteRange copy{{source.backend, memory.get()}, geometry.nbytes()};
  const Transfer packing = Transfer::between(
      copy.start, Geometry::contiguous(geometry.shape, geometry.dtype), source, geometry);
  run_transfers({&packing, 1}, std::nullopt);
  return checksums({&copy, 1}).front();
}

}  // namespace

std::vector<std::uint64_t> checksums_of(std::span<const TensorRecord* const> records,
                                        std::span<const Place> bases) {
  std::vector<ByteRange> ranges;
  std::vector<std::size_t> with_gaps;
  for (const TensorRecord* record : records) {
    const Place& base = bases[record->segment];
    const bool whole = record->geometry.size() == 0 || record->geometry.is_dense();
    if (!whole) with_gaps.push_back(ranges.size());
    ranges.push_back(
        {{base.backend, base.address + record->offset}, whole ? record->geometry.extent().end : 0});
  }
  std::vector<std::uint64_t> sums = checksums(ranges);
  for (const std::size_t index : with_gaps) {
    sums[index] = checksum_of_packed_copy(ranges[index].start, records[index]->geometry);
  }
  return sums;
}

}  // namespace tensorbus

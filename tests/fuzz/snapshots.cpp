// Manifests, by themselves and as a reader meets them on a bus.
#include <algorithm>

#include "os/mapping.hpp"
#include "peers.hpp"
#include "snapshot/index.hpp"

namespace tensorbus::fuzz {
namespace {

__extension__ using Wide = __int128;

/// For each part of the name, its manifest and its table.
std::string seed_of(const std::string& name) {
  const Lease lease(name);
  Strings parts;
  for (const keeper::Holding& part : client().open({.name = name}, {}).parts()) {
    Manifest manifest = Manifest::read(keeper::Ledger(part.descriptors[0]).manifest());
    for (SegmentRecord& segment : manifest.segments) segment.identity = 1;
    const std::string table = std::exchange(manifest.table, {});
    parts.insert(parts.end(), {encode(manifest), table});
  }
  return join(parts);
}

Strings seeds() {
  bus().publish("seed", sample_tensors(), {.metadata = {{"k", "v"}}});
  Strings all{seed_of("seed")};
  std::array<float, 32> values{};
  bus().publish("seed", Tensors{{"a", from_blob(values.data(), sample_shape, float32)}},
                {.checksum = true});
  all.push_back(seed_of("seed"));
  for (const Layout& layout : sample_layouts()) {
    if (layout.mesh().ranks().size() != 2) continue;
    for (const int rank : {0, 1}) {
      const Tensor local =
          from_blob(values.data(), *layout.local_shape(sample_shape, rank), float32);
      bus().publish("seed", ShardedTensors{{"s", {local, sample_shape, layout, rank}}},
                    {.part = rank, .parts = 2});
    }
    all.push_back(seed_of("seed"));
  }
  return all;
}

std::vector<Manifest> manifests_of(std::string_view input) {
  const Strings parts = split(input, 2);
  std::vector<Manifest> manifests;
  for (std::size_t at = 0; at + 1 < parts.size(); at += 2) {
    manifests.push_back(Manifest::read(parts[at]));
    manifests.back().table = parts[at + 1];
  }
  return manifests;
}

void check_inside(const TensorRecord& record, const SegmentRecord& segment) {
  const auto& [dtype, shape, strides] = record.geometry;
  if (std::ranges::count(shape, 0) > 0) return;
  Wide lowest = Wide{record.offset} * 8;
  Wide highest = lowest + dtype.element_bits();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Wide reach = Wide{strides.at(axis)} * (shape[axis] - 1) * dtype.element_bits();
    (reach < 0 ? lowest : highest) += reach;
  }
  check(lowest >= 0 && highest <= Wide{segment.bytes} * 8, "a tensor lies inside its segment");
}

void run_manifest(std::string_view input) {
  const std::vector<Manifest> manifests = manifests_of(input);
  std::vector<SegmentRecord> segments;
  for (const Manifest& part : manifests) {
    segments.insert(segments.end(), part.segments.begin(), part.segments.end());
  }
  const Index index(manifests);
  index.check_bounds(segments);
  for (const auto& [name, tensor] : index.tensors()) {
    for (const TensorRecord* record : tensor.records) {
      check_inside(*record, segments.at(record->segment));
    }
  }
}

void commit(const Manifest& manifest, const keeper::Portion& portion) {
  static const os::SharedDescriptor memory = memory_file({}, 2 << 20);
  const keeper::Ledger ledger = keeper::Ledger::create();
  ledger.write_manifest(encode(manifest));
  os::Descriptors descriptors{ledger.descriptor()};
  for (const SegmentRecord& segment : manifest.segments) {
    if (segment.handle && segment.device != "cpu") {
      fail<Unsupported>("a device's handle could name another process's memory");
    }
    descriptors.insert(descriptors.end(), segment.parts.size(), memory);
  }
  static_cast<void>(client().commit({.name = "w", .summary = encode(Summary{}), .portion = portion},
                                    descriptors, nullptr));
}

void read(const Snapshot& snapshot, const TensorInfo& info) {
  for (const Sharded& shard : snapshot.shards(info.name)) touch(shard.local.value());
  if (!is_small(info.shape, info.dtype)) return;
  attempt([&] { snapshot.read_into(Tensors{{info.name, empty(info.shape, info.dtype)}}); });
  attempt([&] {
    snapshot.read_into(Tensors{{info.name, empty(info.shape, float16)}}, {.cast = true});
  });
  static_cast<void>(snapshot.with_private({info.name}));
}

void run_snapshot(std::string_view input) {
  static std::int64_t step = 0;
  const std::vector<Manifest> manifests = manifests_of(input);
  const Lease lease("w");
  keeper::Portion portion{0, static_cast<int>(manifests.size()), ++step};
  for (const Manifest& manifest : manifests) {
    commit(manifest, portion);
    ++portion.part;
  }
  const Snapshot snapshot = bus().open("w");
  bool all_are_small = true;
  for (const TensorInfo& info : bus().describe("w").tensors) {
    attempt([&] { read(snapshot, info); });
    all_are_small &= is_small(info.shape, info.dtype);
  }
  if (!all_are_small) return;
  attempt([&] { snapshot.verify(); });
  attempt([&] { snapshot.save(scratch("saved")); });
}

[[maybe_unused]] const bool added = add_targets({
    {"manifest", {seeds, run_manifest, 6000}},
    {"snapshot", {seeds, run_snapshot, 300}},
});

}  // namespace
}  // namespace tensorbus::fuzz

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tensorbus/snapshot.hpp>
#include <tuple>
#include <vector>

#include "memory/segment.hpp"
#include "shape/geometry.hpp"

namespace tensorbus {

struct SegmentRecord {
  /// As the publisher names it. Readers find it by the UUID.
  std::string device;
  Uuid uuid{};
  /// 0 if only empty tensors are on this device.
  std::int64_t bytes = 0;
  /// The size of each of its descriptors, which travel in this order.
  std::vector<std::int64_t> parts{};
  std::optional<IpcHandle> handle{};
  std::uint64_t identity = 0;
  /// The device cannot share memory. The bytes are in the host's, and each reader copies them.
  bool copied = false;

  /// Of memory that holds tensors of that device.
  [[nodiscard]] static SegmentRecord of(const Share& share, const Backend& device);

  static auto fields(auto& self) {
    return std::tie(self.device, self.uuid, self.bytes, self.parts, self.handle, self.identity,
                    self.copied);
  }
};

/// What makes a record one rank's shard of a global tensor.
struct Sharding {
  /// One of its table's.
  std::uint32_t layout = 0;
  Shape global_shape;
  std::int32_t rank = 0;

  static auto fields(auto& self) { return std::tie(self.layout, self.global_shape, self.rank); }
};

struct TensorRecord {
  /// No UTF-8 has it. In an index, it and the rank follow a shard's name.
  static constexpr char shard_mark = '\xff';

  std::string name;
  std::uint32_t segment = 0;
  /// Of its first element, in bytes.
  std::int64_t offset = 0;
  Geometry geometry;
  std::string layout{};
  std::optional<Sharding> sharding{};

  [[nodiscard]] int rank() const noexcept { return sharding ? sharding->rank : 0; }
  /// `"w"`, or `"w" of rank 1`.
  [[nodiscard]] std::string describe() const;

  static auto fields(auto& self) {
    auto& dtype = self.geometry.dtype;
    return std::tie(self.name, self.segment, self.offset, dtype.code, dtype.bits, dtype.lanes,
                    dtype.padded, self.geometry.shape, self.geometry.strides, self.layout,
                    self.sharding);
  }
};

/// Where each tensor of a part lies.
struct Table {
  /// Encoded.
  std::vector<std::string> layouts{};
  /// In order of name.
  std::vector<TensorRecord> tensors{};

  static auto fields(auto& self) { return std::tie(self.layouts, self.tensors); }
};

struct Manifest {
  static constexpr std::uint32_t current_format = 2;

  std::uint32_t format = current_format;
  Metadata metadata{};
  std::vector<SegmentRecord> segments{};
  /// An encoded Table. It is the same in step after step, so a reader compares it and no more.
  std::string table{};
  /// One for each of the table's tensors.
  std::optional<std::vector<std::uint64_t>> checksums{};

  /// Checks all but the table.
  [[nodiscard]] static Manifest read(std::string_view bytes);

  static auto fields(auto& self) {
    return std::tie(self.format, self.metadata, self.segments, self.table, self.checksums);
  }
};

/// What a listing shows of a part. The keeper holds it, so that listing reads no manifest.
struct Summary {
  std::uint64_t tensor_count = 0;
  std::int64_t nbytes = 0;
  std::vector<std::string> devices{};
  bool writable = false;
  bool live = false;
  bool copied = false;
  /// The bytes of its segments, by the device that they lie on.
  std::map<std::string, std::uint64_t> memory{};

  static auto fields(auto& self) {
    return std::tie(self.tensor_count, self.nbytes, self.devices, self.writable, self.live,
                    self.copied, self.memory);
  }
};

}  // namespace tensorbus

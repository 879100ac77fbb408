#include "snapshot/manifest.hpp"

#include "base/checked.hpp"
#include "base/codec.hpp"

namespace tensorbus {
namespace {

void check_segment(const SegmentRecord& segment) {
  std::int64_t bytes = 0;
  for (const std::int64_t part : segment.parts) {
    if (part <= 0) fail<InvalidArgument>("a segment has a part of {} bytes", part);
    bytes = checked_add(bytes, part);
  }
  if (segment.handle ? bytes != 0 || segment.bytes <= 0 : bytes != segment.bytes) {
    fail<InvalidArgument>("a segment of {} bytes has parts of {}", segment.bytes, bytes);
  }
}

}  // namespace

SegmentRecord SegmentRecord::of(const Share& share, const Backend& device) {
  SegmentRecord record{device.name(),  device.uuid(),           share.bytes, {}, share.handle,
                       share.identity, share.backend != &device};
  for (const Share::Part& part : share.parts) record.parts.push_back(part.bytes);
  return record;
}

std::string TensorRecord::describe() const {
  const std::string shown = quote(name.substr(0, name.find(shard_mark)));
  return sharding ? text("{} of rank {}", shown, rank()) : shown;
}

Manifest Manifest::read(std::string_view bytes) try {
  if (const auto format = decode<std::uint32_t>(bytes); format != current_format) {
    fail<Unsupported>("its format is {} and this build reads {}; upgrade tensorbus", format,
                      current_format);
  }
  auto manifest = decode<Manifest>(bytes);
  for (const SegmentRecord& segment : manifest.segments) check_segment(segment);
  return manifest;
} catch (const InvalidArgument& error) {
  fail<Corrupt>("its manifest is damaged: {}", error.what());
}

}  // namespace tensorbus

// A layout as bytes: the format, its mesh, and then its placements or its boxes.
#include <utility>

#include "base/codec.hpp"
#include "layout/data.hpp"

namespace tensorbus {
namespace {

/// Users store these bytes, so every later release reads this format.
constexpr std::uint8_t format = 1;

enum class Kind : std::uint8_t { shard = 0, replicate = 1, partial = 2 };

void put(Encoder& encoder, const Shard& shard) {
  encoder.put(Kind::shard);
  encoder.put(shard.dimension);
  encoder.put(shard.split);
  encoder.put(shard.sizes);
  encoder.put(static_cast<std::uint32_t>(shard.sections.size()));
  for (const auto& [length, heads] : shard.sections) {
    encoder.put(length);
    encoder.put(heads);
  }
  encoder.put(shard.split_factor);
  encoder.put(shard.block);
  encoder.put(shard.order);
}

void put(Encoder& encoder, Replicate /*unused*/) { encoder.put(Kind::replicate); }

void put(Encoder& encoder, Partial partial) {
  encoder.put(Kind::partial);
  encoder.put(partial.op);
}

void put(Encoder& encoder, const BoxList& list) {
  encoder.put(static_cast<int>(list.joined()));
  for (const auto& [rank, boxes] : list.by_rank()) {
    encoder.put(static_cast<std::uint32_t>(boxes.size()));
    for (const Box& box : boxes) {
      encoder.put(box.start);
      encoder.put(box.shape);
    }
  }
}

Shard next_shard(Decoder& decoder) {
  Shard shard{decoder.next<int>(), decoder.next<Split>(), decoder.next<Shape>()};
  for (auto count = decoder.next<std::uint32_t>(); count > 0; --count) {
    shard.sections.push_back(
        {decoder.next<std::int64_t>(), decoder.next<std::optional<std::int64_t>>()});
  }
  shard.split_factor = decoder.next<std::int64_t>();
  shard.block = decoder.next<std::int64_t>();
  shard.order = decoder.next<int>();
  return shard;
}

Placement next_placement(Decoder& decoder) {
  const auto kind = decoder.next<Kind>();
  switch (kind) {
    case Kind::shard: return next_shard(decoder);
    case Kind::replicate: return Replicate{};
    case Kind::partial: return Partial{decoder.next<ReduceOp>()};
  }
  fail<Corrupt>("{} is not a kind of placement", static_cast<int>(kind));
}

Layout next_boxes(Decoder& decoder, const Mesh& mesh) {
  const int dimension = decoder.next<int>();
  BoxesByRank boxes;
  for (const int rank : mesh.ranks()) {
    std::vector<Box>& own = boxes[rank];
    for (auto count = decoder.next<std::uint32_t>(); count > 0; --count) {
      own.push_back({decoder.next<Shape>(), decoder.next<Shape>()});
    }
  }
  return Layout::from_boxes(std::move(boxes), dimension);
}

Layout next_layout(Decoder& decoder) {
  auto shape = decoder.next<Shape>();
  const Mesh mesh(std::move(shape), decoder.next<std::vector<int>>());
  if (decoder.next<bool>()) return next_boxes(decoder, mesh);
  std::vector<Placement> placements;
  while (placements.size() < mesh.shape().size()) placements.push_back(next_placement(decoder));
  return {mesh, std::move(placements)};
}

}  // namespace

std::string encode_without_mesh(const LayoutData& layout) {
  Encoder encoder;
  encoder.put(layout.box_list.has_value());
  if (layout.box_list) put(encoder, *layout.box_list);
  for (const Placement& placement : layout.placements) {
    std::visit([&](const auto& each) { put(encoder, each); }, placement);
  }
  return encoder.take();
}

std::string Layout::encode() const {
  return tensorbus::encode(format) + tensorbus::encode(mesh().shape()) +
         tensorbus::encode(mesh().ranks()) + encode_without_mesh(*data_);
}

Layout Layout::decode(std::string_view bytes) {
  std::uint8_t stated = 0;
  try {
    Decoder decoder(bytes);
    stated = decoder.next<std::uint8_t>();
    if (stated == format) return next_layout(decoder);
  } catch (const Error& error) {
    fail<Corrupt>("an encoded layout is damaged: {}", error.what());
  }
  fail<Corrupt>(
      "an encoded layout's format is {} and this build reads {}; upgrade tensorbus, unless the "
      "bytes are damaged",
      stated, format);
}

}  // namespace tensorbus

#include "snapshot/arrangement.hpp"

#include <algorithm>
#include <bit>

#include "base/checked.hpp"
#include "tensor/copy.hpp"

namespace tensorbus {
namespace {

/// Memory that dense tensors cover with no gap.
struct Block {
  const View* first;
  std::byte* begin;
  std::byte* end;
  std::vector<const NamedView*> members{};

  [[nodiscard]] bool meets(const NamedView& tensor) const noexcept {
    return first->storage->backend == tensor.backend() && begin <= tensor.begin &&
           tensor.begin < end;
  }

  /// Where to start it, past an aligned address, so that its widest elements stay aligned.
  [[nodiscard]] std::int64_t misalignment() const {
    const auto width = [](const NamedView* member) {
      return member->view->geometry.dtype.element_bits();
    };
    const NamedView* widest = *std::ranges::max_element(members, {}, width);
    const auto bytes =
        static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(width(widest) / 8)));
    return (bytes - (widest->begin - begin) % bytes) % bytes;
  }
};

std::vector<Block> blocks_of(const std::vector<NamedView>& tensors) {
  std::vector<Block> blocks;
  for (const NamedView& tensor : tensors) {
    if (tensor.begin == tensor.end || !tensor.view->geometry.is_dense()) continue;
    if (blocks.empty() || !blocks.back().meets(tensor)) {
      blocks.push_back({tensor.view, tensor.begin, tensor.end});
    }
    blocks.back().end = std::max(blocks.back().end, tensor.end);
    blocks.back().members.push_back(&tensor);
  }
  return blocks;
}

/// Adds the views with gaps to the blocks that hold them, and gives the rest.
std::vector<const NamedView*> join_blocks(const std::vector<NamedView>& tensors,
                                          std::vector<Block>& blocks) {
  std::vector<const NamedView*> rest;
  auto block = blocks.begin();
  for (const NamedView& tensor : tensors) {
    const bool empty = tensor.begin == tensor.end;
    if (!empty && tensor.view->geometry.is_dense()) continue;
    while (block != blocks.end() && std::pair(block->first->storage->backend, block->end) <=
                                        std::pair(tensor.backend(), tensor.begin)) {
      ++block;
    }
    const bool forwards = tensor.begin == tensor.view->data;
    const bool inside = block != blocks.end() && block->meets(tensor) && tensor.end <= block->end;
    (!empty && forwards && inside ? block->members : rest).push_back(&tensor);
  }
  return rest;
}

}  // namespace

std::vector<NamedView> in_address_order(const Tensors& tensors) {
  std::vector<NamedView> views;
  views.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    const View& view = View::of(tensor);
    views.push_back({&name, &view, view.begin(), view.end()});
  }
  std::ranges::stable_sort(views, {}, [](const NamedView& named) {
    return std::tuple(named.backend(), named.begin, named.begin - named.end);
  });
  return views;
}

Arrangement::Arrangement(const Tensors& tensors, const std::optional<Device>& device) {
  const auto target = [&](const View& view) -> Backend& {
    return device ? Backend::of(*device) : *view.storage->backend;
  };
  const std::vector<NamedView> views = in_address_order(tensors);
  std::vector<Block> blocks = blocks_of(views);
  const std::vector<const NamedView*> packed = join_blocks(views, blocks);
  // Not by address, so that a reader's plan also suits a version that was made of new tensors.
  std::ranges::sort(blocks, {}, [](const Block& block) -> const std::string& {
    return *block.members.front()->name;
  });
  for (const Block& block : blocks) {
    const View bytes{block.first->storage, block.begin, {uint8, {block.end - block.begin}, {1}}};
    const Copy& copy = copies_.emplace_back(place(bytes, target(bytes), block.misalignment()));
    for (const NamedView* member : block.members) {
      const View& view = *member->view;
      records_.push_back({*member->name, copy.region, copy.offset + (view.data - block.begin),
                          view.geometry, view.layout});
    }
  }
  for (const NamedView* tensor : packed) {
    const View& view = *tensor->view;
    if (copies_.empty() || !copies_.back().source.same_as(view))
      copies_.push_back(place(view, target(view)));
    records_.push_back({*tensor->name, copies_.back().region, copies_.back().offset,
                        Geometry::contiguous(view.geometry.shape, view.geometry.dtype),
                        view.layout});
  }
}

const TensorRecord& Arrangement::add(const std::string& name, const Shape& shape, DType dtype,
                                     Backend& backend) {
  const Geometry geometry = Geometry::contiguous(shape, dtype);
  geometry.check();
  const Copy copy = place({nullptr, nullptr, geometry}, backend);
  return records_.emplace_back(TensorRecord{name, copy.region, copy.offset, geometry});
}

std::uint32_t Arrangement::region_of(Backend& backend) {
  auto found = std::ranges::find(regions_, &backend, &Region::backend);
  if (found == regions_.end()) found = regions_.insert(found, {&backend});
  return static_cast<std::uint32_t>(found - regions_.begin());
}

Arrangement::Copy Arrangement::place(View source, Backend& target, std::int64_t misalignment) {
  const std::uint32_t index = region_of(target);
  const std::int64_t bytes = source.geometry.nbytes();
  if (bytes == 0) return {std::move(source), index, 0};
  Region& region = regions_[index];
  const std::int64_t offset = checked_add(round_up(region.bytes, alignment), misalignment);
  region.bytes = checked_add(offset, bytes);
  nbytes_ = checked_add(nbytes_, bytes);
  return {std::move(source), index, offset};
}

void Arrangement::fill(std::span<const Place> bases, const std::optional<Stream>& stream) const {
  CopyBatch batch({.stream = stream});
  for (const Copy& copy : copies_) {
    const Geometry& geometry = copy.source.geometry;
    const Place& base = bases[copy.region];
    const auto storage =
        std::make_shared<Storage>(Storage{.backend = base.backend, .writable = true});
    batch.add(
        {storage, base.address + copy.offset, Geometry::contiguous(geometry.shape, geometry.dtype)},
        copy.source);
  }
  batch.run();
}

}  // namespace tensorbus

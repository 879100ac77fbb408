#include "snapshot/slabs.hpp"

#include <algorithm>
#include <bit>

#include "device/registry.hpp"

namespace tensorbus {
namespace {

/// The largest box that is contiguous in the tensor and fits a slab.
Shape slab_shape(const IndexedTensor& tensor) {
  // A power of two, so that a slab of packed elements ends at a whole byte.
  auto room = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(slab_bytes * 8 / tensor.dtype.element_bits())));
  Shape shape = tensor.shape;
  for (std::size_t index = shape.size(); index-- > 0;) {
    shape[index] = std::clamp<std::int64_t>(room, 1, shape[index]);
    room /= tensor.shape[index];
  }
  return shape;
}

/// Moves to the next slab. False after the last.
bool advance(Shape& start, const Shape& step, const Shape& whole) {
  for (std::size_t index = start.size(); index-- > 0;) {
    start[index] += step[index];
    if (start[index] < whole[index]) return true;
    start[index] = 0;
  }
  return false;
}

/// What of a piece falls in the slab, with the slab as its destination.
std::optional<Piece> clip(const Piece& piece, const Box& slab) {
  Piece clipped = piece;
  for (std::size_t index = 0; index < piece.shape.size(); ++index) {
    const std::int64_t start = piece.global_start[index];
    const std::int64_t begin = std::max(start, slab.start[index]);
    const std::int64_t end =
        std::min(start + piece.shape[index], slab.start[index] + slab.shape[index]);
    if (begin >= end) return std::nullopt;
    clipped.shape[index] = end - begin;
    clipped.source_start[index] += begin - start;
    clipped.destination_start[index] = begin - slab.start[index];
  }
  return clipped;
}

}  // namespace

void for_each_slab(Gatherer& gatherer, const IndexedTensor& tensor, const CompactPlan& whole,
                   const std::function<void(std::span<const std::byte>)>& take) {
  if (whole.piece_count() == 0) return;
  const Shape step = slab_shape(tensor);
  std::vector<std::byte> buffer(
      static_cast<std::size_t>(Geometry::contiguous(step, tensor.dtype).nbytes()));
  Box slab{Shape(step.size()), step};
  for (bool more = true; more; more = advance(slab.start, step, tensor.shape)) {
    for (std::size_t index = 0; index < step.size(); ++index) {
      slab.shape[index] = std::min(step[index], tensor.shape[index] - slab.start[index]);
    }
    const Region destination{Location::of({&host_backend(), buffer.data()}),
                             Geometry::contiguous(slab.shape, tensor.dtype)};
    CopyProgram program;
    whole.for_each_piece([&](const Piece& piece) {
      const std::optional<Piece> clipped = clip(piece, slab);
      if (clipped) gatherer.add(tensor, *clipped, whole.reduction, destination, program);
    });
    program.run({});
    take(std::span(buffer).first(static_cast<std::size_t>(destination.geometry.nbytes())));
  }
}

}  // namespace tensorbus

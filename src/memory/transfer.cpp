#include "memory/transfer.hpp"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "base/checked.hpp"
#include "memory/dialect.hpp"

namespace tensorbus {
namespace {

std::optional<std::uint32_t> format_of(DType dtype) noexcept {
  if (dtype == float32) return TB_FORMAT_FLOAT32;
  if (dtype == float16) return TB_FORMAT_FLOAT16;
  if (dtype == bfloat16) return TB_FORMAT_BFLOAT16;
  return std::nullopt;
}

constexpr std::int64_t width_of(std::uint32_t format) {
  return format == TB_FORMAT_FLOAT32 ? 4 : 2;
}

/// Whether the axis starts each index where the one inside it, or else the run, has ended.
bool continues(const Transfer& transfer, std::size_t at) {
  const Axis& axis = transfer.axes[at];
  const Axis inner = at + 1 < transfer.axes.size()
                         ? transfer.axes[at + 1]
                         : Axis{transfer.run, transfer.destination_unit(), transfer.source_unit()};
  return axis.destination == inner.length * inner.destination &&
         axis.source == inner.length * inner.source;
}

/// Folds each axis into what is inside it, if it continues that in all the transfers.
void merge_axes(std::span<Transfer> alike) {
  for (std::size_t at = alike.front().axes.size(); at-- > 0;) {
    if (!std::ranges::all_of(alike, [&](const Transfer& one) { return continues(one, at); })) {
      continue;
    }
    for (Transfer& transfer : alike) {
      std::vector<Axis>& axes = transfer.axes;
      (at + 1 < axes.size() ? axes[at + 1].length : transfer.run) *= axes[at].length;
      axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(at));
    }
  }
}

/// Unconverted transfers are planned in bits, so that packed types need no case of their own.
void bits_to_bytes(Transfer& transfer, DType dtype) {
  // A tensor that is one run owns the rest of its last byte.
  bool whole = transfer.axes.empty() || transfer.run % 8 == 0;
  transfer.run = divide_up(transfer.run, 8);
  for (Axis& axis : transfer.axes) {
    whole = whole && axis.destination % 8 == 0 && axis.source % 8 == 0;
    axis = {axis.length, axis.destination / 8, axis.source / 8};
  }
  if (whole) return;
  fail<InvalidArgument>("{} is packed, and these strides would split its bytes", dtype.name());
}

/// Gives one side of the transfer the strides of a buffer with no gaps.
void pack_side(Transfer& transfer, std::int64_t Axis::* side, std::int64_t unit) {
  std::int64_t stride = transfer.run * unit;
  for (Axis& axis : std::views::reverse(transfer.axes)) {
    axis.*side = stride;
    stride *= axis.length;
  }
  merge_axes({&transfer, 1});
}

void advance(Transfer& transfer, const Axis& axis, std::int64_t index) {
  transfer.destination.offset += index * axis.destination;
  transfer.source.offset += index * axis.source;
}

/// An axis for each dimension. Without a conversion, the run and the strides count bits.
Transfer unmerged(const Location& destination, const Geometry& to, const Location& source,
                  const Geometry& from) {
  Transfer transfer{destination, source};
  if (to.dtype != from.dtype) transfer.conversion = Conversion::between(to.dtype, from.dtype);
  if (to.size() == 0) return transfer;
  const std::int64_t scale = transfer.conversion ? 8 : 1;
  transfer.run = transfer.conversion ? 1 : to.dtype.element_bits();
  for (std::size_t axis = 0; axis < to.shape.size(); ++axis) {
    if (to.shape[axis] == 1) continue;
    transfer.axes.push_back({to.shape[axis], to.strides[axis] * to.dtype.element_bits() / scale,
                             from.strides[axis] * from.dtype.element_bits() / scale});
  }
  std::ranges::sort(transfer.axes, std::greater(),
                    [](const Axis& axis) { return std::abs(axis.destination); });
  return transfer;
}

void simplify(std::span<Transfer> alike, DType dtype) {
  merge_axes(alike);
  for (Transfer& transfer : alike) {
    if (!transfer.conversion) bits_to_bytes(transfer, dtype);
  }
}

Transfer simplified(Transfer transfer, DType dtype) {
  simplify({&transfer, 1}, dtype);
  return transfer;
}

}  // namespace

Conversion Conversion::between(DType to, DType from) {
  const auto to_format = format_of(to);
  const auto from_format = format_of(from);
  if (to_format && from_format) return {*to_format, *from_format};
  fail<Unsupported>("cannot cast {} to {}; only float32, float16 and bfloat16 convert", from.name(),
                    to.name());
}

Transfer Transfer::between(Place destination, const Geometry& to, Place source,
                           const Geometry& from) {
  return simplified(unmerged(Location::of(destination), to, Location::of(source), from), to.dtype);
}

Transfer Transfer::between(const Region& destination, const Region& source) {
  const Geometry& to = destination.geometry;
  return simplified(unmerged(destination.start, to, source.start, source.geometry), to.dtype);
}

std::vector<Transfer> Transfer::alike(const Region& destination, std::span<const Region> sources) {
  const Geometry& to = destination.geometry;
  std::vector<Transfer> transfers;
  for (const Region& source : sources) {
    transfers.push_back(unmerged(destination.start, to, source.start, source.geometry));
  }
  simplify(transfers, to.dtype);
  return transfers;
}

std::int64_t Transfer::destination_unit() const noexcept {
  return conversion ? width_of(conversion->to) : 1;
}

std::int64_t Transfer::source_unit() const noexcept {
  return conversion ? width_of(conversion->from) : 1;
}

std::int64_t Transfer::units() const noexcept {
  std::int64_t count = run;
  for (const Axis& axis : axes) count *= axis.length;
  return count;
}

Transfer Transfer::row(std::int64_t index) const {
  Transfer result{destination, source, {axes.begin() + 1, axes.end()}, run, conversion};
  advance(result, axes.front(), index);
  return result;
}

void Transfer::split(std::int64_t most_bytes, std::vector<Transfer>& pieces) const {
  if (run == 0) return;
  const Axis outer = axes.empty() ? Axis{run, destination_unit(), source_unit()} : axes.front();
  const std::int64_t step = most_bytes / (source_bytes() / outer.length);
  if (step == 0) {
    for (std::int64_t index = 0; index < outer.length; ++index)
      row(index).split(most_bytes, pieces);
    return;
  }
  for (std::int64_t index = 0; index < outer.length; index += step) {
    Transfer& piece = pieces.emplace_back(*this);
    advance(piece, outer, index);
    (axes.empty() ? piece.run : piece.axes.front().length) = std::min(step, outer.length - index);
    if (!axes.empty() && piece.axes.front().length == 1) piece.axes.erase(piece.axes.begin());
  }
}

Transfer Transfer::gather_into(Location buffer) const {
  Transfer half{buffer, source, axes, run * source_unit()};
  pack_side(half, &Axis::destination, 1);
  return half;
}

Transfer Transfer::scatter_from(Location buffer) const {
  Transfer half{destination, buffer, axes, run, conversion};
  pack_side(half, &Axis::source, source_unit());
  return half;
}

}  // namespace tensorbus

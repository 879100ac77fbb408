#include "memory/tile_table.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <utility>

#include "base/checked.hpp"
#include "memory/scratch.hpp"

namespace tensorbus {
namespace {

using kernels::tb_copy_piece;

static_assert(Location::absolute == TB_BASE_ABSOLUTE && Location::staging == TB_BASE_STAGING);
static_assert(sizeof(tb_copy_piece) == 200, "docs/limits.md states it");

/// 32 KiB of the widest words: eight for each of a block's threads.
constexpr std::int64_t words_in_tile = 2048;
constexpr std::uint32_t threads_in_block = 256;

/// The transfer's axes from the innermost outwards, and then some of length 1.
using Axes = std::array<Axis, TB_COPY_AXES - 1>;

Axes axes_of(const Transfer& transfer) {
  Axes axes;
  axes.fill({1, 0, 0});
  std::ranges::reverse_copy(transfer.axes, axes.begin());
  return axes;
}

/// How many units of the run a tile holds, if its bases are aligned as its strides are.
std::int64_t units_in_tile(const Transfer& transfer) {
  const std::int64_t unit = std::max(transfer.destination_unit(), transfer.source_unit());
  std::int64_t bits = 16 | transfer.run * unit;
  for (const Axis& axis : transfer.axes) bits |= axis.destination | axis.source;
  return words_in_tile * std::max(bits & -bits, unit) / unit;
}

bool transposes(const Axis& rows, const Axis& planes) {
  return planes.length > 1 && std::abs(planes.source) < std::abs(rows.source);
}

/// A tile spans the run, the destination's innermost axis, and this one: the one along which the
/// source is closest, unless that would leave the tile nearly empty.
std::size_t choose_planes(const Transfer& transfer) {
  const Axes axes = axes_of(transfer);
  std::size_t closest = 1;
  std::size_t longest = 1;
  for (std::size_t at = 2; at < axes.size(); ++at) {
    if (transposes(axes.at(closest), axes.at(at))) closest = at;
    if (axes.at(at).length > axes.at(longest).length) longest = at;
  }
  const std::int64_t units = transfer.run * axes[0].length * axes.at(closest).length;
  return units < units_in_tile(transfer) / 4 ? longest : closest;
}

std::uint32_t narrow_tiles(std::int64_t tiles) {
  if (tiles <= std::numeric_limits<std::int32_t>::max()) return static_cast<std::uint32_t>(tiles);
  fail<Unsupported>("the copies make {} tiles, too many for one launch; copy fewer at once", tiles);
}

/// Gives the axes their steps, from the run outwards, until a tile is full.
void cut(tb_copy_piece& piece, std::int64_t room, bool transposed) {
  for (int at = 0; at < TB_COPY_AXES; ++at) {
    kernels::tb_copy_axis& axis = piece.axes[at];
    std::int64_t most = at < TB_TILE_AXES ? room : 1;
    // A transposition needs a tile that is long on both sides.
    if (at == 1 && transposed) {
      most = divide_up(room, static_cast<std::int64_t>(std::min(piece.axes[2].length, 32UL)));
    }
    const auto length = static_cast<std::int64_t>(axis.length);
    const std::int64_t step = std::min(length, most);
    axis.step = static_cast<std::uint32_t>(step);
    axis.tiles = narrow_tiles(divide_up(length, step));
    room /= step;
  }
}

kernels::tb_copy_axis uncut(const Axis& axis) {
  return {axis.destination, axis.source, static_cast<std::uint64_t>(axis.length), 0, 0};
}

}  // namespace

tb_copy_piece describe_piece(std::span<const Transfer> alike, std::size_t index) {
  const Transfer& transfer = alike[index];
  const Conversion formats = transfer.conversion.value_or(Conversion{});
  tb_copy_piece piece{.destination_offset = transfer.destination.offset,
                      .source_offset = transfer.source.offset,
                      .destination_base = transfer.destination.base,
                      .source_base = transfer.source.base,
                      .sources = static_cast<std::uint32_t>(alike.size()),
                      .destination_format = static_cast<std::uint8_t>(formats.to),
                      .source_format = static_cast<std::uint8_t>(formats.from)};
  Axes axes = axes_of(transfer);
  std::swap(axes[1], axes.at(choose_planes(alike.front())));
  piece.axes[0] = uncut({transfer.run, transfer.destination_unit(), transfer.source_unit()});
  std::ranges::transform(axes, piece.axes + 1, uncut);
  cut(piece, units_in_tile(transfer), transposes(axes[0], axes[1]));
  return piece;
}

std::uint32_t count_tiles(const tb_copy_piece& piece) {
  std::int64_t tiles = 1;
  for (const kernels::tb_copy_axis& axis : piece.axes) tiles *= axis.tiles;
  return narrow_tiles(tiles);
}

LaunchShape shape_for_tiles(const LoadedKernel& kernel, std::uint32_t tiles, void* stream) {
  return {.grid = std::min(tiles, kernel.backend().properties().max_grid[0]),
          .block = std::min(threads_in_block, kernel.max_threads_per_block()),
          .stream = stream};
}

void TileTable::add(std::span<const Transfer> alike, const Operation& operation) {
  if (alike.front().axes.size() >= TB_COPY_AXES) {
    for (std::int64_t index = 0; index < alike.front().axes.front().length; ++index) {
      std::vector<Transfer> rows;
      for (const Transfer& transfer : alike) rows.push_back(transfer.row(index));
      add(rows, operation);
    }
    return;
  }
  for (std::size_t index = 0; index < alike.size(); ++index) {
    tb_copy_piece piece = describe_piece(alike, index);
    // A later source starts where the next piece does, so no search for a tile ends at it.
    piece.first_tile = tiles_;
    piece.operation = static_cast<std::uint8_t>(operation.op);
    piece.type_code = static_cast<std::uint8_t>(operation.dtype.code);
    piece.element_bytes = static_cast<std::uint32_t>(operation.dtype.element_bits() / 8);
    if (index == 0) tiles_ = narrow_tiles(std::int64_t{tiles_} + count_tiles(piece));
    pieces_.push_back(piece);
    for (const std::size_t base : {piece.destination_base, piece.source_base}) {
      if (base < Location::staging) base_count_ = std::max(base_count_, base + 1);
    }
  }
}

/// Has a few entries for each piece, so that most tiles need no search.
std::vector<std::uint32_t> TileTable::make_directory() {
  while (tiles_ >> shift_ > 8 * pieces_.size()) ++shift_;
  std::vector<std::uint32_t> directory((tiles_ >> shift_) + 2);
  std::uint32_t piece = 0;
  for (std::size_t entry = 0; entry < directory.size(); ++entry) {
    while (piece + 1 < pieces_.size() && pieces_[piece + 1].first_tile <= entry << shift_) ++piece;
    directory[entry] = piece;
  }
  return directory;
}

void TileTable::upload(void* stream) {
  const std::vector<std::uint32_t> entries = make_directory();
  const auto directory = std::as_bytes(std::span(entries));
  const auto pieces = std::as_bytes(std::span(pieces_));
  const std::size_t bases_bytes = base_count_ * sizeof(std::uint64_t);
  memory_ = borrow_scratch(backend_, pieces.size() + bases_bytes + directory.size());
  bases_on_device_ = memory_.get() + pieces.size();
  directory_on_device_ = bases_on_device_ + bases_bytes;
  upload_now(backend_, memory_.get(), pieces, stream);
  upload_now(backend_, directory_on_device_, directory, stream);
  pieces_ = std::vector<tb_copy_piece>();
}

void TileTable::prepare(std::span<std::byte* const> bases, void* stream) {
  if (!pieces_.empty()) upload(stream);
  bases = bases.first(base_count_);
  if (std::ranges::equal(bases, bases_)) return;
  bases_.clear();
  std::vector<std::byte*> sent(bases.begin(), bases.end());
  upload_now(backend_, bases_on_device_, std::as_bytes(std::span(sent)), stream);
  bases_ = std::move(sent);
}

void TileTable::launch(const LoadedKernel& kernel, Range range, std::byte* staging,
                       void* stream) const {
  kernel.launch_values(shape_for_tiles(kernel, range.count, stream), memory_.get(),
                       directory_on_device_, bases_on_device_, staging,
                       kernels::tb_tile_range{range.first, range.count, shift_});
}

}  // namespace tensorbus

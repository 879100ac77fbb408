#include "memory/host_copy.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "base/limits.hpp"
#include "memory/dialect.hpp"
#include "memory/vectors.hpp"
#include "os/threads.hpp"

namespace tensorbus {
namespace {

/// Above this a copy would only push everything else out of the cache.
constexpr std::int64_t uncached_bytes = 32 * mebibyte;

template <std::uint32_t Format>
using Bits = std::conditional_t<Format == TB_FORMAT_FLOAT32, std::uint32_t, std::uint16_t>;

template <std::uint32_t To, std::uint32_t From>
void convert_run(std::byte* __restrict to, const std::byte* __restrict from, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    Bits<From> value = 0;
    std::memcpy(&value, from + index * sizeof value, sizeof value);
    const auto result = static_cast<Bits<To>>(kernels::tb_convert(value, From, To));
    std::memcpy(to + index * sizeof result, &result, sizeof result);
  }
}

template <std::uint32_t To>
auto converter_to(std::uint32_t from) {
  if (from == TB_FORMAT_FLOAT32) return convert_run<To, TB_FORMAT_FLOAT32>;
  if (from == TB_FORMAT_FLOAT16) return convert_run<To, TB_FORMAT_FLOAT16>;
  return convert_run<To, TB_FORMAT_BFLOAT16>;
}

auto converter(Conversion conversion) {
  if (conversion.to == TB_FORMAT_FLOAT32) return converter_to<TB_FORMAT_FLOAT32>(conversion.from);
  if (conversion.to == TB_FORMAT_FLOAT16) return converter_to<TB_FORMAT_FLOAT16>(conversion.from);
  return converter_to<TB_FORMAT_BFLOAT16>(conversion.from);
}

/// Visits two axes in narrow strips, so that a transposition uses each cache line that it loads.
template <class Move>
void walk_plane(Axis rows, Axis columns, std::byte* to, const std::byte* from, Move move) {
  const bool transposed = std::abs(rows.source) < std::abs(columns.source);
  const std::int64_t strip = transposed ? 16 : columns.length;
  for (std::int64_t first = 0; first < columns.length; first += strip) {
    const std::int64_t last = std::min(first + strip, columns.length);
    for (std::int64_t row = 0; row < rows.length; ++row) {
      for (std::int64_t column = first; column < last; ++column) {
        move(to + row * rows.destination + column * columns.destination,
             from + row * rows.source + column * columns.source);
      }
    }
  }
}

template <class Move>
void walk(std::span<const Axis> axes, std::byte* to, const std::byte* from, Move move) {
  if (axes.size() <= 2) {
    constexpr Axis once{1, 0, 0};
    walk_plane(axes.size() == 2 ? axes[0] : once, axes.empty() ? once : axes.back(), to, from,
               move);
    return;
  }
  for (std::int64_t index = 0; index < axes[0].length; ++index) {
    walk(axes.subspan(1), to + index * axes[0].destination, from + index * axes[0].source, move);
  }
}

template <std::size_t Bytes>
constexpr auto move_fixed =
    [](std::byte* to, const std::byte* from) { std::memcpy(to, from, Bytes); };

void copy_piece(const Transfer& transfer, bool uncached) {
  const auto run = static_cast<std::size_t>(transfer.run);
  const auto each_run = [&](auto move) {
    walk(transfer.axes, transfer.destination.address, transfer.source.address, move);
  };
  if (transfer.conversion) {
    const auto convert = converter(*transfer.conversion);
    return each_run([=](std::byte* to, const std::byte* from) { convert(to, from, run); });
  }
  switch (run) {
    case 0: return;
    case 1: return each_run(move_fixed<1>);
    case 2: return each_run(move_fixed<2>);
    case 4: return each_run(move_fixed<4>);
    case 8: return each_run(move_fixed<8>);
    default: break;
  }
  const Stores stores = uncached && run >= 32 * kibibyte ? Stores::streaming : Stores::cached;
  each_run([stores, bytes = transfer.run](std::byte* to, const std::byte* from) {
    copy_bytes(to, from, bytes, stores);
  });
}

}  // namespace

void copy_on_host(const Transfer& transfer) { copy_piece(transfer, false); }

void copy_on_host(std::span<const Transfer> transfers) {
  std::vector<Transfer> pieces;
  std::int64_t bytes = 0;
  for (const Transfer& transfer : transfers) {
    transfer.split(2 * mebibyte, pieces);
    bytes += transfer.source_bytes();
  }
  os::for_each_task(pieces.size(), os::threads_for(bytes),
                    [&](std::size_t index) { copy_piece(pieces[index], bytes >= uncached_bytes); });
}

}  // namespace tensorbus

#include "memory/host_copy.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/limits.hpp"
#include "memory/host_cast.hpp"
#include "os/threads.hpp"

namespace tensorbus {
namespace {

/// Above this a copy would only push everything else out of the cache.
constexpr std::int64_t uncached_bytes = 32 * mebibyte;
/// A shorter row has too few whole lines.
constexpr std::int64_t shortest_streamed_row = 256;
/// A cast or a reduction ends each run that it streams with a fence.
constexpr std::int64_t shortest_fenced_run = 2 * kibibyte;
/// What a thread takes at a time.
constexpr std::int64_t task_bytes = 2 * mebibyte;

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

void stream_planes(const Transfer& transfer, const Bases& bases) {
  const std::span<const Axis> axes = transfer.axes;
  walk(axes.first(axes.size() - 1), bases.resolve(transfer.destination),
       bases.resolve(transfer.source), [&](std::byte* to, const std::byte* from) {
         stream_rows(to, from, axes.back(), transfer.run);
       });
}

Stores stores_for_run(std::int64_t run, Stores stores) noexcept {
  return run < shortest_fenced_run ? Stores::cached : stores;
}

}  // namespace

Stores stores_for(std::int64_t bytes) noexcept {
  return bytes >= uncached_bytes ? Stores::streaming : Stores::cached;
}

int threads_within(int most_threads, std::int64_t bytes) {
  const int worthwhile = os::threads_for(bytes);
  return most_threads > 0 ? std::min(most_threads, worthwhile) : worthwhile;
}

void copy_on_host(const Transfer& transfer, const Bases& bases, Stores stores) {
  const std::int64_t run = transfer.run;
  const auto each_run = [&](auto move) {
    walk(transfer.axes, bases.resolve(transfer.destination), bases.resolve(transfer.source), move);
  };
  if (transfer.conversion) {
    stores = stores_for_run(run, stores);
    const Converter convert = converter_for(*transfer.conversion, run);
    return each_run([=](std::byte* to, const std::byte* from) { convert(to, from, run, stores); });
  }
  if (stores == Stores::streaming && run >= shortest_streamed_row && !transfer.axes.empty()) {
    return stream_planes(transfer, bases);
  }
  switch (run) {
    case 0: return;
    case 1: return each_run(move_fixed<1>);
    case 2: return each_run(move_fixed<2>);
    case 4: return each_run(move_fixed<4>);
    case 8: return each_run(move_fixed<8>);
    default: break;
  }
  each_run([=](std::byte* to, const std::byte* from) { copy_bytes(to, from, run, stores); });
}

void HostWork::add(const Transfer& transfer) {
  transfer.split(task_bytes, copies_);
  bytes_ += transfer.bytes();
}

void HostWork::add(const Reduction& reduction) {
  for (Reduction& piece : reduction.split(task_bytes)) reductions_.push_back(std::move(piece));
  bytes_ += reduction.terms.front().bytes() * std::ssize(reduction.terms);
}

void HostWork::run(std::span<std::byte* const> bases, const RunOptions& options) const {
  const Stores stores = stores_for(std::max(bytes_, options.job_bytes));
  os::for_each_task(copies_.size() + reductions_.size(), threads_within(options.threads, bytes_),
                    [&](std::size_t task) {
                      if (task < copies_.size())
                        return copy_on_host(copies_[task], {bases}, stores);
                      const Reduction& reduction = reductions_[task - copies_.size()];
                      reduce_on_host(reduction, {bases},
                                     stores_for_run(reduction.terms.front().run, stores));
                    });
}

}  // namespace tensorbus

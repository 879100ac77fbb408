#include "memory/checksum.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <utility>

#include "base/checked.hpp"
#include "base/limits.hpp"
#include "device/own_kernel.hpp"
#include "memory/device_copy.hpp"
#include "memory/host_copy.hpp"
#include "memory/lane.hpp"
#include "memory/scratch.hpp"
#include "os/threads.hpp"

namespace tensorbus {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint64_t);

/// The terms of some of a range's bytes, which start at its word `index`.
std::uint64_t sum_words(const std::byte* start, std::size_t bytes, std::uint64_t index) noexcept {
  std::uint64_t sum = 0;
  std::uint64_t word = 0;
  for (; bytes >= word_bytes; start += word_bytes, bytes -= word_bytes) {
    std::memcpy(&word, start, word_bytes);
    sum += kernels::tb_mix(word, index++);
  }
  if (bytes == 0) return sum;
  word = 0;
  std::memcpy(&word, start, bytes);
  return sum + kernels::tb_mix(word, index);
}

/// For ranges on the host, or on a device with no kernels.
void sum_on_host(std::span<const ByteRange> ranges, std::span<const std::size_t> chosen,
                 std::span<std::uint64_t> sums, int most_threads) {
  std::vector<std::pair<std::size_t, std::int64_t>> pieces;
  std::int64_t total = 0;
  for (const std::size_t range : chosen) {
    for (std::int64_t at = 0; at < ranges[range].bytes; at += Lane::piece_bytes) {
      pieces.emplace_back(range, at);
    }
    total += ranges[range].bytes;
  }
  os::run_workers(pieces.size(), threads_within(most_threads, total), [&](os::Tasks& tasks) {
    Lanes lanes;
    while (const auto index = tasks.next()) {
      const auto [range, at] = pieces[*index];
      const std::int64_t bytes = std::min(Lane::piece_bytes, ranges[range].bytes - at);
      std::byte* start = ranges[range].start.address + at;
      if (Backend& backend = *ranges[range].start.backend; !backend.is_host()) {
        Lane& lane = lanes.to(backend);
        const std::byte* from = std::exchange(start, lane.next_buffer().address());
        lane.download(start, from, bytes).wait();
      }
      std::atomic_ref(sums[range]) += sum_words(start, static_cast<std::size_t>(bytes),
                                                static_cast<std::uint64_t>(at) / word_bytes);
    }
  });
}

LaunchShape shape_for(const LoadedKernel& kernel, std::int64_t bytes, void* stream) {
  const std::int64_t most = 16 * std::int64_t{kernel.backend().properties().multiprocessor_count};
  const std::int64_t blocks = std::min(divide_up(bytes, 32 * kibibyte), std::max(most, 1L));
  return shape_for_tiles(kernel, static_cast<std::uint32_t>(blocks), stream);
}

void sum_on_device(const LoadedKernel& kernel, std::span<const ByteRange> ranges,
                   std::span<const std::size_t> chosen, std::span<std::uint64_t> sums,
                   void* stream) {
  Backend& backend = kernel.backend();
  std::vector<std::uint64_t> totals(chosen.size());
  const std::uint64_t bytes = totals.size() * word_bytes;
  const auto scratch = borrow_scratch(backend, bytes);
  StreamGuard guard(backend, stream);
  backend.call(&tb_plugin::fill, scratch.get(), std::uint8_t{0}, bytes, stream);
  for (std::size_t at = 0; at < chosen.size(); ++at) {
    const ByteRange& range = ranges[chosen[at]];
    kernel.launch_values(shape_for(kernel, range.bytes, stream), range.start.address, range.bytes,
                         scratch.get() + at * word_bytes);
  }
  backend.call(&tb_plugin::copy, totals.data(), scratch.get(), bytes, TB_DEVICE_TO_HOST, stream);
  guard.finish();
  for (std::size_t at = 0; at < chosen.size(); ++at) sums[chosen[at]] += totals[at];
}

}  // namespace

std::vector<std::uint64_t> checksums(std::span<const ByteRange> ranges, const RunOptions& options) {
  std::vector<std::uint64_t> sums;
  std::map<Backend*, std::vector<std::size_t>> by_device;
  for (const ByteRange& range : ranges) {
    if (range.bytes > 0) by_device[range.start.backend].push_back(sums.size());
    sums.push_back(kernels::tb_mix(static_cast<std::uint64_t>(range.bytes), ~std::uint64_t{0}));
  }
  if (const auto& stream = options.stream) {
    wait_for_stream(Backend::of(stream->device()), stream->handle());
  }
  for (const auto& [backend, chosen] : by_device) {
    const OwnKernel* kernel = backend->is_host()
                                  ? nullptr
                                  : &own_kernel(*backend, kernels::checksum_source, "tb_checksum");
    if (kernel != nullptr && kernel->loaded) {
      sum_on_device(*kernel->loaded, ranges, chosen, sums, stream_on(*backend, options.stream));
    } else {
      sum_on_host(ranges, chosen, sums, options.threads);
    }
  }
  return sums;
}

}  // namespace tensorbus

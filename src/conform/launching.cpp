#include <algorithm>
#include <array>
#include <bit>

#include "conform/checks.hpp"
#include "conform/dialect.hpp"

namespace tensorbus::conformance {
namespace {

Kernel find(Rig& rig, std::string_view name) {
  return rig.session().module(launching_source).kernel(name);
}

using Axes = std::array<std::uint64_t, 3>;

Axes axes_of(Dim3 size) {
  return {static_cast<std::uint64_t>(size.x), static_cast<std::uint64_t>(size.y),
          static_cast<std::uint64_t>(size.z)};
}

Axes position(std::uint64_t rank, const Axes& size) {
  return {rank % size[0], rank / size[0] % size[1], rank / size[0] / size[1]};
}

constexpr std::array on_each_axis{"tb_thread_index", "tb_block_size",   "tb_block_index",
                                  "tb_block_count",  "tb_global_index", "tb_global_size"};
constexpr std::array over_all_axes{"tb_thread_rank", "tb_block_threads", "tb_lane", "tb_warp_lanes",
                                   "TB_WARP_WIDTH"};
constexpr std::size_t record_words = 3 * on_each_axis.size() + over_all_axes.size();

std::string name_of_word(std::size_t word) {
  const std::size_t count = on_each_axis.size();
  if (word >= 3 * count) return over_all_axes.at(word - 3 * count);
  return text("{}({})", on_each_axis.at(word % count), word / count);
}

/// What the kernel `indices` writes for one thread.
Words record_of(std::uint64_t number, const Axes& grid, const Axes& block, std::uint64_t width) {
  const std::uint64_t threads = block[0] * block[1] * block[2];
  const std::uint64_t rank = number % threads;
  const Axes inner = position(rank, block);
  const Axes outer = position(number / threads, grid);
  Words record;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    record.insert(record.end(),
                  {inner[axis], block[axis], outer[axis], grid[axis],
                   outer[axis] * block[axis] + inner[axis], grid[axis] * block[axis]});
  }
  const std::uint64_t lanes = std::min(width, threads - rank / width * width);
  record.insert(record.end(), {rank, threads, rank % width, lanes, width});
  return record;
}

void check_shape(Rig& rig, Dim3 wanted_grid, Dim3 wanted_block) {
  const Kernel kernel = find(rig, "indices");
  const Dim3 grid = fit_grid(kernel, wanted_grid);
  const Dim3 block = fit_block(kernel, wanted_block);
  const std::uint64_t threads = count_of(grid) * count_of(block);
  const std::byte* out = rig.upload(Words(threads * record_words, unwritten));
  kernel.launch(grid, block, {out, threads});
  const Words seen = rig.read_words(out, threads * record_words);
  for (std::uint64_t number = 0; number < threads; ++number) {
    const Words record = record_of(number, axes_of(grid), axes_of(block), rig.limits().warp_width);
    const auto [ours, theirs] =
        std::mismatch(record.begin(), record.end(), &seen[number * record_words]);
    if (ours == record.end()) continue;
    fail<Error>(
        "in a grid of {} with blocks of {}, thread {} {}", show(grid), show(block), number,
        *theirs == unwritten
            ? "did not run"
            : text("sees {} as {}, not {}",
                   name_of_word(static_cast<std::size_t>(ours - record.begin())), *theirs, *ours));
  }
}

/// Queues steps that give another result in any other order, and reads it on the same stream.
void check_steps(Rig& rig, const Kernel& step, void* stream, std::uint64_t seed) {
  const Words terms = random_words(20, seed);
  std::byte* state = rig.upload(Words{unwritten});
  const std::span result = rig.host(Bytes(8));
  rig.keep_busy(stream);
  rig.call(&tb_plugin::fill, state, std::uint8_t{0}, 8U, stream);
  std::uint64_t expected = 0;
  for (const std::uint64_t term : terms) {
    step.launch(1, 1, {state, term}, {.stream = Stream(rig.device(), stream)});
    expected = expected * 3 + term;
  }
  rig.call(&tb_plugin::copy, result.data(), state, 8U, TB_DEVICE_TO_HOST, stream);
  rig.call(&tb_plugin::synchronize_stream, stream);
  expect_bytes(result, std::as_bytes(std::span(&expected, 1)), "a fill, 20 launches and a copy");
}

/// Each of these kernels moves every word of a block's tile three places, with barriers between.
void check_rotation(Rig& rig, std::string_view name, std::uint64_t words,
                    std::int64_t shared_bytes) {
  const Kernel kernel = find(rig, name);
  const Dim3 grid = fit_grid(kernel, 5);
  const Words input = random_words(count_of(grid) * words, words);
  const std::byte* tiles = rig.upload(input);
  kernel.launch(grid, fit_block(kernel, 200), {tiles, words}, {.shared_bytes = shared_bytes});
  const Words seen = rig.read_words(tiles, input.size());
  for (std::uint64_t at = 0; at < input.size(); ++at) {
    const std::uint64_t expected = input[at / words * words + (at % words + 3) % words];
    expect(seen[at] == expected, "word {} of {} in block {} is {:#x}, not {:#x}", at % words, words,
           at / words, seen[at], expected);
  }
}

}  // namespace

void check_arguments(Rig& rig) {
  const std::array<std::uint64_t, 3> structure{11, 12, 13};
  const std::byte* out = rig.upload(Words(12, unwritten));
  find(rig, "arguments")
      .launch(1, 1,
              {std::int8_t{-5}, out + 8, std::uint16_t{65'000}, std::int64_t{-6'000'000'000}, 1.5F,
               Argument::bytes_of(structure), std::int32_t{-7}, nullptr});
  const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const Words expected{unwritten,  wide(-5), 65'000,    wide(-6'000'000'000),
                       0x3fc00000, 11,       12,        13,
                       wide(-7),   1,        unwritten, unwritten};
  const Words seen = rig.read_words(out, expected.size());
  for (std::size_t at = 0; at < seen.size(); ++at) {
    expect(seen[at] == expected[at], "value {} is {:#x}, not {:#x}", at, seen[at], expected[at]);
  }
}

void check_indices(Rig& rig) { check_shape(rig, {3, 2, 4}, {7, 5, 3}); }

void check_launch_limits(Rig& rig) {
  constexpr std::int64_t many = 66'000;
  for (const Dim3 line : {Dim3(many), Dim3(1, many), Dim3(1, 1, many)}) {
    check_shape(rig, 2, line);
    check_shape(rig, line, 1);
  }
}

void check_launch_order(Rig& rig) {
  check_steps(rig, find(rig, "step_once"), rig.stream(), 0);
  check_steps(rig, find(rig, "step_once"), nullptr, 1);
}

void check_concurrent_launches(Rig& rig) {
  const Kernel step = find(rig, "step_once");
  on_threads(rig, 4, [&](Rig& own, int number) {
    check_steps(own, step, own.stream(), static_cast<std::uint64_t>(number));
  });
}

void check_barrier(Rig& rig) { check_rotation(rig, "rotate_global", 150, 0); }

void check_static_shared(Rig& rig) { check_rotation(rig, "rotate_static", 150, 0); }

void check_dynamic_shared(Rig& rig) {
  // The rest is room for the kernel's static word, however a compiler pads it.
  const std::uint64_t most = (rig.limits().max_shared_bytes_per_block - 1024) / 8;
  for (const std::uint64_t words : {std::uint64_t{5}, most}) {
    check_rotation(rig, "rotate_dynamic", words, static_cast<std::int64_t>(words * 8));
  }
}

}  // namespace tensorbus::conformance

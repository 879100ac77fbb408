#include <algorithm>
#include <cmath>

#include "conform/checks.hpp"
#include "conform/dialect.hpp"

namespace tensorbus::conformance {
namespace {

using Word = std::uint64_t;

/// The threads of a warp or a block, by their numbers in the launch.
struct Team {
  std::size_t first, count;
};

/// Three blocks, and how their threads fall into teams.
struct Layout {
  Layout(const Kernel& kernel, Dim3 wanted)
      : grid(fit_grid(kernel, 3)),
        block(fit_block(kernel, wanted)),
        threads(count_of(block)),
        total(count_of(grid) * threads),
        width(kernel.device().properties().warp_width) {}

  [[nodiscard]] Team block_of(std::size_t thread) const {
    return {thread / threads * threads, threads};
  }

  [[nodiscard]] Team warp_of(std::size_t thread) const {
    const std::size_t start = thread % threads / width * width;
    return {block_of(thread).first + start, std::min(width, threads - start)};
  }

  Dim3 grid, block;
  std::size_t threads, total, width;
};

// The first has a short last warp, whatever the width. The second is as large as a block can be.
constexpr std::array blocks{Dim3(15, 9), Dim3(1 << 16)};

Words run(Rig& rig, const Kernel& kernel, const Layout& layout, const Words& input,
          std::size_t words) {
  const std::byte* out = rig.upload(Words(layout.total * words, unwritten));
  kernel.launch(layout.grid, layout.block, {out, rig.upload(input)});
  return rig.read_words(out, layout.total * words);
}

/// For each thread a term and a factor, which floats add and multiply exactly in any order. The
/// second block has many ties, and the third two NaNs.
Words inputs_for(const NumberType& type, const Layout& layout) {
  const Words random = random_words(layout.total + 5, 1);
  Words input;
  for (std::size_t thread = 0; thread < layout.total; ++thread) {
    const Word word = thread / layout.threads == 1 ? random[random[thread] % 5] : random[thread];
    if (!type.is_float()) {
      input.insert(input.end(), {type.wrap(word), type.wrap(word | 1U)});
      continue;
    }
    const bool nan = thread == layout.total - 1 || thread == layout.total - 1 - layout.threads / 2;
    const double term = nan ? std::nan("") : static_cast<double>(word % 511) - 255;
    const double factor = thread % layout.threads % 400 == 3 ? 2 : word % 2 == 0 ? 1 : -1;
    input.insert(input.end(), {type.encode(term), type.encode(factor)});
  }
  return input;
}

/// The kernels' indices need 64 bits, and fall as threads' numbers rise.
Word index_of(std::size_t thread) { return (Word{1} << 40U) - thread; }

std::size_t winner_of(const NumberType& type, const Words& input, Team team, bool least) {
  std::size_t best = team.first;
  for (std::size_t thread = best + 1; thread < team.first + team.count; ++thread) {
    const Word ours = input[2 * thread];
    const Word theirs = input[2 * best];
    const bool loses =
        type.is_nan(theirs) || (least ? type.less(theirs, ours) : type.less(ours, theirs));
    if (type.is_nan(ours) || !loses) best = thread;
  }
  return best;
}

constexpr std::array reductions{"sum", "prod", "min", "max", "argmin", "argmax"};

std::array<Word, reductions.size()> reduce(const NumberType& type, const Words& input, Team team) {
  Word sum = 0, product = 1;
  double float_sum = 0, float_product = 1;
  for (std::size_t thread = team.first; thread < team.first + team.count; ++thread) {
    sum += input[2 * thread];
    product *= input[2 * thread + 1];
    if (!type.is_float()) continue;
    float_sum += type.decode(input[2 * thread]);
    float_product *= type.decode(input[2 * thread + 1]);
  }
  const std::size_t least = winner_of(type, input, team, true);
  const std::size_t most = winner_of(type, input, team, false);
  return {type.is_float() ? type.encode(float_sum) : type.wrap(sum),
          type.is_float() ? type.encode(float_product) : type.wrap(product),
          input[2 * least],
          input[2 * most],
          index_of(least),
          index_of(most)};
}

void check_type(Rig& rig, const Kernel& kernel, const NumberType& type, const Layout& layout) {
  const Words input = inputs_for(type, layout);
  const Words seen = run(rig, kernel, layout, input, 2 * reductions.size());
  for (const bool whole : {false, true}) {
    std::array<Word, reductions.size()> expected{};
    for (std::size_t thread = 0; thread < layout.total; ++thread) {
      const Team team = whole ? layout.block_of(thread) : layout.warp_of(thread);
      if (thread == team.first) expected = reduce(type, input, team);
      for (std::size_t at = 0; at < expected.size(); ++at) {
        const NumberType& result = at < 4 ? type : i64;
        const Word word = seen[(2 * thread + (whole ? 1 : 0)) * expected.size() + at];
        if (result.distance(word, expected[at]) == 0) continue;
        fail<Error>("in blocks of {}, tb_{}_{}_{} gives thread {} {}, not {}", show(layout.block),
                    whole ? "block" : "warp", reductions[at], type.name, thread, result.show(word),
                    result.show(expected[at]));
      }
    }
  }
}

constexpr std::array exchanges{"warp_shuffle_u32", "warp_shuffle_i32", "warp_shuffle_f32",
                               "warp_shuffle_u64", "warp_shuffle_i64", "warp_shuffle_f64",
                               "warp_any",         "warp_all",         "block_any",
                               "block_all"};

/// A word's lowest bit is its vote: none in the first block, all in the second, and in the third
/// only that of the last thread. No word is a NaN.
Words ballots_for(const Layout& layout) {
  Words input = random_words(layout.total, 1);
  for (std::size_t thread = 0; thread < layout.total; ++thread) {
    const bool vote = thread / layout.threads == 1 || thread == layout.total - 1;
    input[thread] = (input[thread] & 0xbfffffffbffffffe) | Word{vote};
  }
  return input;
}

std::array<Word, exchanges.size()> exchange(const Words& input, const Layout& layout,
                                            std::size_t thread) {
  const auto votes = [&](Team team) {
    return static_cast<std::size_t>(std::ranges::count_if(
        std::span(input).subspan(team.first, team.count), [](Word word) { return word % 2 == 1; }));
  };
  const Team warp = layout.warp_of(thread);
  const Team block = layout.block_of(thread);
  const Word wide = input[warp.first + (thread - warp.first + 3) % warp.count];
  const Word narrow = u32.wrap(wide);
  return {narrow,
          narrow,
          narrow,
          wide,
          wide,
          wide,
          votes(warp) > 0,
          votes(warp) == warp.count,
          votes(block) > 0,
          votes(block) == block.count};
}

}  // namespace

void check_shuffles_and_votes(Rig& rig) {
  const Kernel kernel = rig.session().module(numbers_source).kernel("exchanges");
  const Layout layout(kernel, blocks.front());
  const Words input = ballots_for(layout);
  const Words seen = run(rig, kernel, layout, input, exchanges.size());
  for (std::size_t at = 0; at < seen.size(); ++at) {
    const std::size_t thread = at / exchanges.size();
    const Word expected = exchange(input, layout, thread)[at % exchanges.size()];
    expect(seen[at] == expected, "tb_{} gives thread {} {:#x}, not {:#x}",
           exchanges[at % exchanges.size()], thread, seen[at], expected);
  }
}

void check_reductions(Rig& rig) {
  for (const NumberType& type : {i32, u32, i64, u64, f32, f64, f16, bf16}) {
    const std::optional<Kernel> kernel = kernel_for(rig, "reduce", type);
    if (!kernel) continue;
    for (const Dim3 block : blocks) check_type(rig, *kernel, type, Layout(*kernel, block));
  }
}

}  // namespace tensorbus::conformance

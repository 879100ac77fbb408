// Random steps of speculative decoding, and upstream's message for one.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <span>

#include "rounds.hpp"

constexpr std::size_t batch = 256;
constexpr std::size_t width = 6;

/// As an engine leaves it.
struct Decoded {
  std::array<std::int64_t, batch * width> tokens;
  std::array<std::int32_t, batch> counts;

  [[nodiscard]] bool accepted(std::size_t slot, std::span<const std::int32_t> found) const {
    return std::ranges::equal(
        found, std::span(tokens).subspan(slot * width, static_cast<std::size_t>(counts[slot])));
  }
};

inline std::vector<Decoded> random_steps(std::size_t count, bool full) {
  std::mt19937 random(full ? 1 : 2);
  std::vector<Decoded> steps(count);
  for (Decoded& step : steps) {
    std::ranges::generate(step.tokens, [&] { return random() % 150'000; });
    std::ranges::generate(step.counts, [&] { return full ? width : 1 + (random() % width); });
  }
  return steps;
}

struct UpstreamStep {
  // With the same instructions as tensorbus has for it.
#ifdef __x86_64__
  __attribute__((target_clones("avx2", "default")))
#endif
  void pack(const Decoded& step) {
    running = 1;
    slots = batch;
    counts = step.counts;
    std::ranges::transform(step.tokens, tokens.begin(),
                           [](std::int64_t token) { return static_cast<std::int32_t>(token); });
  }

  std::int32_t running;
  std::int32_t slots;
  std::array<std::int32_t, batch> counts;
  std::array<std::int32_t, batch * width> tokens;
};

inline bool matches(const UpstreamStep& found, const Decoded& sent) {
  bool same = found.counts == sent.counts;
  for (std::size_t slot = 0; same && slot < batch; ++slot) {
    const auto count = static_cast<std::size_t>(found.counts[slot]);
    same = sent.accepted(slot, std::span(found.tokens).subspan(slot * width, count));
  }
  return same;
}

inline bool matches(const tb::Step& found, const Decoded& sent) {
  bool same = std::ranges::equal(found.counts(), sent.counts);
  for (std::size_t slot = 0; same && slot < batch; ++slot) {
    same = sent.accepted(slot, found.tokens(slot));
  }
  return same;
}

#include "tensor/overlap.hpp"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "memory/segment.hpp"

namespace tensorbus {
namespace {

/// A dimension, in bits. Those of a view are in falling order of stride.
struct Step {
  std::int64_t stride;
  std::int64_t length;
};

/// The bits that a view reaches, counted from its lowest.
struct Pattern {
  std::span<const Step> steps;
  /// From the lowest to one past the highest.
  std::int64_t reach;

  [[nodiscard]] Pattern row() const noexcept {
    return {steps.subspan(1), reach - steps[0].stride * (steps[0].length - 1)};
  }
  [[nodiscard]] std::int64_t stride() const noexcept { return steps.empty() ? 0 : steps[0].stride; }
};

struct Footprint {
  explicit Footprint(const Geometry& geometry) : reach(geometry.dtype.element_bits()) {
    for (std::size_t index = 0; index < geometry.shape.size(); ++index) {
      const Step step{std::abs(geometry.strides[index]) * geometry.dtype.element_bits(),
                      geometry.shape[index]};
      if (step.stride > 0 && step.length > 1) steps.push_back(step);
    }
    std::ranges::sort(steps, std::greater(), &Step::stride);
    for (; !steps.empty() && steps.back().stride <= reach; steps.pop_back()) {
      reach += steps.back().stride * (steps.back().length - 1);
    }
    for (const Step& step : steps) reach += step.stride * (step.length - 1);
  }

  std::vector<Step> steps;
  std::int64_t reach;
};

/// The other starts `distance` bits after the one.
// NOLINTNEXTLINE(misc-no-recursion): once for each dimension.
bool meet(Pattern one, Pattern other, std::int64_t distance) {
  if (distance >= one.reach || -distance >= other.reach) return false;
  if (one.stride() < other.stride()) return meet(other, one, -distance);
  if (one.steps.empty()) return true;
  const auto [stride, length] = one.steps[0];
  // With equal strides, only the difference between two rows' indices matters.
  const bool in_step = other.stride() == stride;
  const std::int64_t least = in_step ? 1 - other.steps[0].length : 0;
  const Pattern rest = in_step ? other.row() : other;
  const std::int64_t last = std::min(length - 1, (distance + rest.reach) / stride);
  for (auto row = std::max(least, (distance - one.row().reach) / stride); row <= last; ++row) {
    if (meet(one.row(), rest, distance - row * stride)) return true;
  }
  return false;
}

/// Of identities.
struct Span {
  const Backend* backend;
  std::uint64_t begin;
  std::uint64_t end;
  std::size_t index;
};

std::vector<Span> sorted_spans(std::span<const UsedView> views) {
  std::vector<Span> spans;
  for (std::size_t index = 0; index < views.size(); ++index) {
    const View& view = *views[index].view;
    if (view.geometry.size() == 0) continue;
    const std::uint64_t begin = identity_of(view.begin());
    const auto bytes = static_cast<std::uint64_t>(view.end() - view.begin());
    spans.push_back({view.storage->backend, begin, begin + bytes, index});
  }
  std::ranges::sort(spans, {},
                    [](const Span& span) { return std::pair(span.backend, span.begin); });
  return spans;
}

bool meet(const View& one, const View& other, std::uint64_t bytes_apart) {
  const Footprint first(one.geometry);
  const Footprint second(other.geometry);
  return meet({first.steps, first.reach}, {second.steps, second.reach},
              static_cast<std::int64_t>(bytes_apart) * 8);
}

}  // namespace

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const UsedView> views) {
  const std::vector<Span> spans = sorted_spans(views);
  for (auto one = spans.begin(); one != spans.end(); ++one) {
    for (auto other = one + 1;
         other != spans.end() && other->backend == one->backend && other->begin < one->end;
         ++other) {
      const UsedView& first = views[one->index];
      const UsedView& second = views[other->index];
      if (!first.written && !second.written) continue;
      if (!meet(*first.view, *second.view, other->begin - one->begin)) continue;
      return first.written ? std::pair(one->index, other->index)
                           : std::pair(other->index, one->index);
    }
  }
  return std::nullopt;
}

}  // namespace tensorbus

// A layout as text.
#include <span>

#include "base/text.hpp"
#include "layout/data.hpp"

namespace tensorbus {
namespace {

constexpr std::size_t most_items_shown = 16;

/// The first few of `count` items, with commas between them.
template <class Show>
std::string join(std::size_t count, Show show) {
  std::string joined;
  for (std::size_t index = 0; index < count; ++index) {
    if (index > 0) joined += ", ";
    if (index == most_items_shown) return joined + text("... {} in all", count);
    joined += show(index);
  }
  return joined;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each axis.
std::string show_ranks(std::span<const int> ranks, std::span<const std::int64_t> shape) {
  if (shape.empty()) return text("{}", ranks.front());
  const auto rows = static_cast<std::size_t>(shape.front());
  const std::size_t width = ranks.size() / rows;
  std::vector<std::string> shown;
  for (std::size_t row = 0; row < rows && row < most_items_shown; ++row) {
    shown.push_back(show_ranks(ranks.subspan(row * width, width), shape.subspan(1)));
  }
  return text("[{}]", join(rows, [&](std::size_t row) { return shown[row]; }));
}

std::string show(const Section& section) {
  return section.heads ? text("({}, {})", section.length, *section.heads)
                       : text("{}", section.length);
}

std::string show(const Shard& shard) {
  std::string options;
  if (shard.split == Split::balanced) options += ", split='balanced'";
  if (!shard.sizes.empty()) options += text(", sizes={}", show_list(shard.sizes));
  if (!shard.sections.empty()) {
    const auto section = [&](std::size_t index) { return show(shard.sections[index]); };
    options += text(", sections=[{}]", join(shard.sections.size(), section));
  }
  if (shard.split_factor != 1) options += text(", split_factor={}", shard.split_factor);
  if (shard.block != 1) options += text(", block={}", shard.block);
  if (shard.order != 0) options += text(", order={}", shard.order);
  return text("Shard({}{})", shard.dimension, options);
}

std::string show(Replicate /*unused*/) { return "Replicate()"; }

std::string show(Partial partial) { return text("Partial('{}')", to_string(partial.op)); }

std::string show(const std::vector<Box>& boxes) {
  return join(boxes.size(), [&](std::size_t index) {
    return text("({}, {})", show_list(boxes[index].start), show_list(boxes[index].shape));
  });
}

}  // namespace

std::string Layout::describe() const {
  const std::vector<int>& ranks = mesh().ranks();
  if (const std::optional<BoxList>& list = data_->box_list) {
    const auto entry = [&](std::size_t index) {
      return text("{}: [{}]", ranks[index], show(list->by_rank().at(ranks[index])));
    };
    return text("Layout.from_boxes({{{}}}, {})", join(ranks.size(), entry), list->joined());
  }
  const auto placement = [&](std::size_t axis) {
    return std::visit([](const auto& each) { return show(each); }, placements()[axis]);
  };
  return text("Layout(Mesh({}), [{}])", show_ranks(ranks, mesh().shape()),
              join(placements().size(), placement));
}

}  // namespace tensorbus

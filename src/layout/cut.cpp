#include "layout/cut.hpp"

#include <algorithm>
#include <utility>

#include "base/checked.hpp"

namespace tensorbus {
namespace {

/// A rank holds an interval of each chunk. docs/limits.md gives it.
constexpr std::int64_t most_chunks = 65536;

void check_rule(const Shard& shard) {
  if (shard.split != Split::chunk && shard.split != Split::balanced) {
    fail<InvalidArgument>("{} is not a kind of split", static_cast<int>(shard.split));
  }
  if (shard.block < 1 || shard.split_factor < 1) {
    fail<InvalidArgument>("block and split_factor must be at least 1, not {} and {}", shard.block,
                          shard.split_factor);
  }
  if (shard.split_factor > most_chunks) {
    fail<InvalidArgument>("split_factor is {}, and the limit is {}", shard.split_factor,
                          most_chunks);
  }
  const bool has_sections = !shard.sections.empty() || shard.split_factor > 1;
  if (!shard.sizes.empty() && (has_sections || shard.split != Split::chunk)) {
    fail<InvalidArgument>("a Shard with sizes takes no split, sections or split_factor");
  }
  if (!shard.sections.empty() && shard.split_factor > 1) {
    fail<InvalidArgument>("a Shard takes sections or a split_factor, not both");
  }
}

void check_sizes(const Shape& sizes, std::int64_t parts) {
  if (sizes.empty()) return;
  if (std::ssize(sizes) != parts || std::ranges::min(sizes) < 0) {
    fail<InvalidArgument>("the sizes must be {} lengths, one for each rank of the axis, not {}",
                          parts, show_list(sizes));
  }
}

void check_heads(const Section& section, std::int64_t parts) {
  if (section.length < 1) {
    fail<InvalidArgument>("a section's length must be at least 1, not {}", section.length);
  }
  if (!section.heads) return;
  const std::int64_t heads = *section.heads;
  if (heads < 1 || section.length % heads != 0) {
    fail<InvalidArgument>("a section of length {} cannot have {} heads", section.length, heads);
  }
  if (heads < parts && parts % heads != 0) {
    fail<InvalidArgument>("{} ranks cannot share {} heads equally", parts, heads);
  }
}

/// Uneven shares of different numbers of heads would part query heads from their keys.
void check_head_groups(const std::vector<Section>& sections, std::int64_t parts) {
  for (const Section& section : sections) {
    const std::int64_t heads = section.heads.value_or(parts);
    if (heads < parts || heads % parts == 0) continue;
    for (const Section& other : sections) {
      if (other.heads.value_or(heads) == heads) continue;
      fail<InvalidArgument>(
          "sections of {} and {} heads must divide evenly among the {} ranks, or query heads would "
          "meet the wrong keys; use a number of ranks that divides each count, or is a multiple of "
          "it",
          heads, *other.heads, parts);
    }
  }
}

/// Ranks that share a head must have it at one place, or a query head would meet the wrong key.
void check_sections(const Shard& shard, std::int64_t parts) {
  for (const Section& section : shard.sections) check_heads(section, parts);
  check_head_groups(shard.sections, parts);
  const auto is_shared = [&](const Section& each) { return each.heads.value_or(parts) < parts; };
  if (std::ranges::none_of(shard.sections, is_shared)) return;
  for (const Section& section : shard.sections) {
    const bool is_whole = section.heads || section.length % shard.block == 0;
    const std::int64_t units = section.heads.value_or(section.length / shard.block);
    if (!is_shared(section) && (!is_whole || units % parts != 0)) {
      fail<InvalidArgument>(
          "ranks share heads, so the section of length {} must divide evenly among the {} ranks",
          section.length, parts);
    }
  }
}

}  // namespace

ShardedAxis::ShardedAxis(Shard placement, const Shape& mesh_shape, std::size_t index)
    : shard(std::move(placement)), axis(index), parts(mesh_shape[index]) {
  check_rule(shard);
  check_sizes(shard.sizes, parts);
  check_sections(shard, parts);
  for (std::size_t later = axis + 1; later < mesh_shape.size(); ++later)
    stride *= mesh_shape[later];
  for (const std::int64_t size : shard.sizes) totals.push_back(checked_add(totals.back(), size));
  for (const Section& section : shard.sections) {
    totals.push_back(checked_add(totals.back(), section.length));
  }
}

bool ShardedAxis::splits(std::size_t dimension, std::size_t dimensions) const noexcept {
  const int own = shard.dimension;
  return std::cmp_equal(own < 0 ? own + static_cast<int>(dimensions) : own, dimension);
}

Cut::Cut(const ShardedAxis& axis, std::int64_t length) : axis_(&axis), length_(length) {
  if (axis.totals.size() > 1 && axis.totals.back() != length) {
    fail<InvalidArgument>("the {} of mesh axis {} add up to {}, but dimension {} has {} to share",
                          axis.shard.sizes.empty() ? "sections" : "sizes", axis.axis,
                          axis.totals.back(), axis.shard.dimension, length);
  }
}

std::size_t Cut::band_count() const noexcept {
  if (!axis_->shard.sections.empty()) return axis_->shard.sections.size();
  if (length_ == 0) return 0;
  return length_ % divide_up(length_, axis_->shard.split_factor) == 0 ? 1 : 2;
}

Cut::Band Cut::band(std::size_t index) const noexcept {
  const Shard& shard = axis_->shard;
  if (shard.sections.empty()) {
    const std::int64_t chunk = divide_up(length_, shard.split_factor);
    if (index == 0) return {chunk, length_ / chunk, shard.block, 1};
    return {length_ % chunk, 1, shard.block, 1};
  }
  const auto& [length, heads] = shard.sections[index];
  if (!heads) return {length, 1, shard.block, 1};
  return {length, 1, length / *heads, std::max<std::int64_t>(axis_->parts / *heads, 1)};
}

/// Where that holder's share begins. A holder is `copies` neighbouring parts.
std::int64_t Cut::boundary(const Band& band, std::int64_t holder) const noexcept {
  if (!axis_->shard.sizes.empty()) return axis_->totals[static_cast<std::size_t>(holder)];
  const std::int64_t holders = axis_->parts / band.copies;
  const std::int64_t units = divide_up(band.length, band.unit);
  const std::int64_t before = axis_->shard.split == Split::chunk
                                  ? holder * divide_up(units, holders)
                                  : holder * (units / holders) + std::min(holder, units % holders);
  return before >= units ? band.length : before * band.unit;
}

Interval Cut::share(const Band& band, std::int64_t part) const noexcept {
  const std::int64_t start = boundary(band, part / band.copies);
  return {start, boundary(band, part / band.copies + 1) - start};
}

std::int64_t Cut::first_holder(const Band& band, std::int64_t index) const noexcept {
  std::int64_t low = 0;
  std::int64_t high = axis_->parts / band.copies;
  while (high - low > 1) {
    const std::int64_t middle = (low + high) / 2;
    (boundary(band, middle) <= index ? low : high) = middle;
  }
  return low * band.copies;
}

/// How many holders in a row, from that part on, have shares as long as its own in every band. No
/// rule gives a later part more of a band, so it is enough that their totals are equal.
std::int64_t Cut::count_alike(const Band& band, std::int64_t part, std::int64_t most) const {
  if (most <= 1 || !axis_->shard.sizes.empty()) return 1;
  const std::int64_t total = local_length(part);
  std::int64_t low = 1;
  std::int64_t high = std::min(most, (axis_->parts - part) / band.copies);
  // They are most often all alike, so that is tried first.
  for (std::int64_t count = high; low < high; count = (low + high + 1) / 2) {
    if (local_length(part + (count - 1) * band.copies) == total) {
      low = count;
    } else {
      high = count - 1;
    }
  }
  return low;
}

std::int64_t Cut::local_length(std::int64_t part) const {
  std::int64_t total = 0;
  for (std::size_t index = 0; index < band_count(); ++index) {
    const Band each = band(index);
    total += each.repeats * share(each, part).length;
  }
  return total;
}

std::vector<Interval> Cut::intervals(std::int64_t part) const {
  std::vector<Interval> held;
  std::int64_t start = 0;
  for (std::size_t index = 0; index < band_count(); ++index) {
    const Band each = band(index);
    const Interval own = share(each, part);
    for (std::int64_t repeat = 0; own.length > 0 && repeat < each.repeats; ++repeat) {
      held.push_back({start + repeat * each.length + own.start, own.length});
    }
    start += each.repeats * each.length;
  }
  return held;
}

Cut::Spot Cut::locate(std::int64_t index, std::int64_t reach) const {
  std::size_t number = 0;
  Band home = band(0);
  while (index >= home.repeats * home.length) {
    index -= home.repeats * home.length;
    home = band(++number);
  }
  const std::int64_t within = index % home.length;
  const std::int64_t part = first_holder(home, within);
  const Interval own = share(home, part);
  std::int64_t local = index / home.length * own.length + within - own.start;
  for (std::size_t earlier = 0; earlier < number; ++earlier) {
    const Band each = band(earlier);
    local += each.repeats * share(each, part).length;
  }
  const std::int64_t most = within == own.start ? reach / own.length : 1;
  return {part, home.copies, {local, own.end() - within}, count_alike(home, part, most)};
}

}  // namespace tensorbus

#include "memory/reduction.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/checked.hpp"
#include "base/limits.hpp"
#include "device/registry.hpp"
#include "memory/host_cast.hpp"
#include "memory/scratch.hpp"

namespace tensorbus {
namespace {

/// Visits each run of a reduction.
class RunReducer {
 public:
  RunReducer(const Reduction& reduction, const Bases& bases, Stores stores)
      : reduction_(reduction), first_(reduction.terms.front()), stores_(stores) {
    to_ = bases.resolve(first_.destination);
    for (const Transfer& term : reduction.terms) from_.push_back(bases.resolve(term.source));
    count_ = first_.run * first_.source_unit() / reduction.element_bytes();
  }

  void walk(std::size_t axis) {
    if (axis == first_.axes.size()) return first_.conversion ? fold_and_convert() : fold();
    const std::int64_t last = first_.axes[axis].length - 1;
    for (std::int64_t index = 0; index <= last; ++index) {
      walk(axis + 1);
      advance(axis, index < last ? 1 : -last);
    }
  }

 private:
  void advance(std::size_t axis, std::int64_t steps) {
    to_ += steps * first_.axes[axis].destination;
    for (std::size_t term = 0; term < from_.size(); ++term) {
      from_[term] += steps * reduction_.terms[term].axes[axis].source;
    }
  }

  void fold() const { reduction_.reducer({{&to_, 1}, from_, count_, stores_}); }

  void fold_and_convert() {
    constexpr std::int64_t most = 2048;
    std::array<std::byte, most * sizeof(float)> folded;
    std::byte* const buffer = folded.data();
    for (std::int64_t done = 0; done < count_; done += most) {
      const std::int64_t count = std::min(most, count_ - done);
      reduction_.reducer({{&buffer, 1}, from_, count});
      const Converter convert = converter_for(*first_.conversion, count);
      convert(to_ + done * first_.destination_unit(), buffer, count, stores_);
      for (const std::byte*& from : from_) from += count * first_.source_unit();
    }
    for (const std::byte*& from : from_) from -= count_ * first_.source_unit();
  }

  const Reduction& reduction_;
  const Transfer& first_;
  Stores stores_;
  std::byte* to_;
  std::vector<const std::byte*> from_;
  std::int64_t count_;
};

/// Reductions whose sources fit the host's scratch together.
class Round {
 public:
  static constexpr std::int64_t capacity = 8 * mebibyte;

  [[nodiscard]] static std::int64_t room_for(const Reduction& piece) {
    return round_up(piece.terms.front().source_bytes(), 64) * std::ssize(piece.terms);
  }

  explicit Round(std::byte* scratch) noexcept : scratch_(scratch) {}

  [[nodiscard]] std::int64_t used() const noexcept { return used_; }

  void add(const Reduction& piece) {
    const std::int64_t bytes = piece.terms.front().source_bytes();
    const Geometry flat = Geometry::contiguous({bytes / piece.element_bytes()}, piece.dtype);
    std::vector<Region> sources;
    for (const Transfer& term : piece.terms) {
      sources.push_back({Location::of({&host_backend(), scratch_ + used_}), flat});
      gather_.copy(term.gather_into(sources.back().start));
      used_ += round_up(bytes, 64);
    }
    // A reducer may write over one of its sources.
    fold_.reduce(sources.front(), sources, piece.op);
    scatter_.copy(piece.terms.front().scatter_from(sources.front().start));
  }

  void run(std::span<std::byte* const> bases, const RunOptions& options) {
    for (CopyProgram* step : {&gather_, &fold_, &scatter_}) step->run(bases, options);
  }

 private:
  std::byte* scratch_;
  std::int64_t used_ = 0;
  CopyProgram gather_;
  CopyProgram fold_;
  CopyProgram scatter_;
};

}  // namespace

Backend* Reduction::device() const noexcept {
  Backend* backend = terms.front().destination.backend;
  const auto is_there = [&](const Transfer& term) { return term.source.backend == backend; };
  return std::ranges::all_of(terms, is_there) ? backend : nullptr;
}

std::vector<Reduction> Reduction::split(std::int64_t most_bytes) const {
  const std::int64_t grain = 64 * element_bytes();
  const std::int64_t each = std::max(most_bytes / std::ssize(terms) / grain * grain, grain);
  std::vector<Reduction> pieces;
  for (const Transfer& term : terms) {
    std::vector<Transfer> parts;
    term.split(each, parts);
    pieces.resize(parts.size(), {{}, dtype, op, reducer});
    for (std::size_t at = 0; at < parts.size(); ++at)
      pieces[at].terms.push_back(std::move(parts[at]));
  }
  return pieces;
}

ReduceOp on_truths(ReduceOp op) noexcept {
  using enum ReduceOp;
  if (op == sum || op == max || op == logical_or || op == bitwise_or) return logical_or;
  return op == logical_xor || op == bitwise_xor ? logical_xor : logical_and;
}

void reduce_on_host(const Reduction& reduction, const Bases& bases, Stores stores) {
  RunReducer(reduction, bases, stores).walk(0);
}

void reduce_through_host(std::span<const Reduction> reductions, std::span<std::byte* const> bases,
                         const RunOptions& options) {
  if (reductions.empty()) return;
  std::vector<Reduction> pieces;
  std::int64_t capacity = Round::capacity;
  for (const Reduction& reduction : reductions) {
    for (Reduction& piece : reduction.split(Round::capacity)) {
      capacity = std::max(capacity, Round::room_for(piece));
      pieces.push_back(std::move(piece));
    }
  }
  const auto scratch = borrow_scratch(host_backend(), static_cast<std::size_t>(capacity));
  Round round(scratch.get());
  for (const Reduction& piece : pieces) {
    if (round.used() + Round::room_for(piece) > capacity) {
      std::exchange(round, Round(scratch.get())).run(bases, options);
    }
    round.add(piece);
  }
  round.run(bases, options);
}

}  // namespace tensorbus

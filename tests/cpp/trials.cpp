#include "trials.hpp"

#include <algorithm>
#include <cstring>

#include "ranks.hpp"

namespace test {
namespace {

constexpr std::size_t guard_bytes = 128;
/// Offsets reach past a page, because copies depend on where in one their ends lie.
constexpr std::size_t largest_offset = 5000;

/// Part of a rank's memory, and a private copy of what that should hold.
class Canvas {
 public:
  Canvas(const tb::Tensor& memory, std::size_t start, std::size_t bytes, std::uint8_t filler)
      : memory_(memory),
        start_(start + guard_bytes),
        data_(memory.data<std::uint8_t>() + start),
        expected_(bytes + 2 * guard_bytes, filler) {
    std::memset(data_, filler, expected_.size());
  }

  [[nodiscard]] tb::Tensor view(std::size_t at, std::size_t bytes, tb::DType dtype) const {
    const auto first = static_cast<std::int64_t>(start_ + at);
    return memory_.slice(0, first, first + static_cast<std::int64_t>(bytes)).view(dtype);
  }

  void write(std::size_t at, ByteSpan bytes) {
    std::ranges::copy(bytes, data_ + guard_bytes + at);
    expect(at, {bytes});
  }

  void expect(std::size_t at, const std::vector<ByteSpan>& pieces) {
    std::uint8_t* to = expected_.data() + guard_bytes + at;
    for (const ByteSpan& piece : pieces) to = std::copy(piece.begin(), piece.end(), to);
  }

  [[nodiscard]] testing::AssertionResult is_as_expected() const {
    if (std::memcmp(data_, expected_.data(), expected_.size()) == 0) {
      return testing::AssertionSuccess();
    }
    return same_bytes({data_, data_ + expected_.size()}, expected_)
           << ", with a guard of " << guard_bytes << " at each end";
  }

 private:
  tb::Tensor memory_;
  std::size_t start_;
  std::uint8_t* data_;
  Bytes expected_;
};

/// One rank's memory of each kind, in which sources take the first half.
class Player {
 public:
  Player(const tb::Group& group, std::size_t longest)
      : group_(group),
        half_((longest + largest_offset + 2 * guard_bytes + 63) / 64 * 64),
        random_(static_cast<std::uint64_t>(group.rank()) + longest) {
    const tb::Shape shape{static_cast<std::int64_t>(2 * half_)};
    memories_ = {group.empty(shape, tb::uint8), group.empty(shape, tb::uint8),
                 group.register_buffer(tb::empty(shape, tb::uint8)), ordinary(Bytes(2 * half_))};
  }

  testing::AssertionResult play(const Trial& trial, const Arrangement& arrangement) {
    const Trial::Part& part = trial.parts.at(static_cast<std::size_t>(group_.rank()));
    if (is_in_place(trial, arrangement.overlap)) {
      const std::size_t bytes = std::max(part.source.size(), part.destination_bytes);
      Canvas both = canvas(arrangement.source, 0, bytes, trial.dtype);
      return call(trial, part, both, both);
    }
    Canvas source = canvas(arrangement.source, 0, part.source.size(), trial.dtype);
    Canvas destination =
        canvas(arrangement.destination, half_, part.destination_bytes, trial.dtype);
    if (auto result =
            call(trial, {part.source, part.destination_bytes, part.result}, destination, source);
        !result) {
      return result;
    }
    return source.is_as_expected() << ", in the source";
  }

 private:
  bool is_in_place(const Trial& trial, Overlap overlap) {
    if (trial.in_place != Trial::InPlace::allowed) return trial.in_place == Trial::InPlace::always;
    return overlap == Overlap::any ? random_() % 2 == 0 : overlap == Overlap::in_place;
  }

  Canvas canvas(Place place, std::size_t start, std::size_t bytes, tb::DType dtype) {
    const std::size_t element = dtype.bits / 8U;
    const std::size_t index =
        place == Place::any ? random_() % memories_.size() : static_cast<std::size_t>(place);
    if (random_() % 4 != 0) start += random_() % largest_offset / element * element;
    return {memories_[index], start, bytes, static_cast<std::uint8_t>(random_())};
  }

  testing::AssertionResult call(const Trial& trial, const Trial::Part& part, Canvas& destination,
                                Canvas& source) const {
    source.write(part.source_at, part.source);
    trial.call(group_, destination.view(part.destination_at, part.destination_bytes, trial.dtype),
               source.view(part.source_at, part.source.size(), trial.dtype));
    destination.expect(part.destination_at, part.result);
    return destination.is_as_expected();
  }

  const tb::Group& group_;
  std::size_t half_;
  std::mt19937_64 random_;
  std::vector<tb::Tensor> memories_;
};

}  // namespace

void expect_results(int ranks, const std::vector<Run>& runs) {
  ASSERT_FALSE(runs.empty());
  std::size_t longest = 0;
  for (const Run& run : runs) {
    for (const Trial::Part& part : run.trial.parts) {
      longest = std::max({longest, part.source.size(), part.destination_bytes});
    }
  }
  on_ranks(ranks, [&](const tb::Group& group) {
    Player player(group, longest);
    for (const auto& [trial, arrangement] : runs) {
      ASSERT_TRUE(player.play(trial, arrangement)) << trial.description << ", " << arrangement.name;
    }
  });
}

}  // namespace test

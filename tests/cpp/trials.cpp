#include "trials.hpp"

#include <algorithm>

#include "ranks.hpp"

namespace test {
namespace {

constexpr std::size_t guard_bytes = 128;
/// Offsets reach past a page, because copies depend on where in one their ends lie.
constexpr std::size_t largest_offset = 5000;

/// Part of a rank's memory, and a private copy of what that should hold.
class Canvas {
 public:
  Canvas(const tb::Tensor& memory, std::size_t start, std::size_t bytes, std::uint8_t filler, On on)
      : memory_(slice_of(memory, start, bytes + 2 * guard_bytes)),
        expected_(bytes + 2 * guard_bytes, filler),
        on_(std::move(on)) {}

  [[nodiscard]] tb::Tensor view(std::size_t at, std::size_t bytes, tb::DType dtype) const {
    return slice_of(memory_, guard_bytes + at, bytes).view(dtype);
  }

  /// Makes the memory hold what it should.
  void paint() { tb::copy(memory_, tensor_of(expected_), {.stream = on_}); }

  void expect(std::size_t at, const std::vector<ByteSpan>& pieces) {
    std::uint8_t* to = expected_.data() + guard_bytes + at;
    for (const ByteSpan& piece : pieces) to = std::copy(piece.begin(), piece.end(), to);
  }

  [[nodiscard]] testing::AssertionResult is_as_expected() const {
    Bytes actual(expected_.size());
    tb::copy(tensor_of(actual), memory_, {.stream = on_});
    if (actual == expected_) return testing::AssertionSuccess();
    return same_bytes(actual, expected_) << ", with a guard of " << guard_bytes << " at each end";
  }

 private:
  static tb::Tensor slice_of(const tb::Tensor& memory, std::size_t start, std::size_t bytes) {
    return memory.slice(0, static_cast<std::int64_t>(start),
                        static_cast<std::int64_t>(start + bytes));
  }
  static tb::Tensor tensor_of(Bytes& bytes) {
    return tb::from_blob(bytes.data(), {std::ssize(bytes)}, tb::uint8);
  }

  tb::Tensor memory_;
  Bytes expected_;
  On on_;
};

/// One rank's memory of each kind, in which sources take the first half.
class Player {
 public:
  Player(const tb::Group& group, std::size_t longest, tb::Device device)
      : group_(group),
        half_((longest + largest_offset + 2 * guard_bytes + 63) / 64 * 64),
        random_(static_cast<std::uint64_t>(group.rank()) + longest) {
    const tb::Shape shape{static_cast<std::int64_t>(2 * half_)};
    if (!device.is_host()) on_ = tb::Stream::create(device);
    memories_ = {
        group.empty(shape, tb::uint8, {.device = device}),
        group.empty(shape, tb::uint8, {.device = device}),
        group.register_buffer(tb::empty(shape, tb::uint8, device)),
        device.is_host() ? ordinary(Bytes(2 * half_)) : tb::empty(shape, tb::uint8, device)};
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
    return {memories_[index], start, bytes, static_cast<std::uint8_t>(random_()), on_};
  }

  testing::AssertionResult call(const Trial& trial, const Trial::Part& part, Canvas& destination,
                                Canvas& source) const {
    source.expect(part.source_at, {part.source});
    source.paint();
    if (&destination != &source) destination.paint();
    trial.call(group_, destination.view(part.destination_at, part.destination_bytes, trial.dtype),
               source.view(part.source_at, part.source.size(), trial.dtype), on_);
    destination.expect(part.destination_at, part.result);
    return destination.is_as_expected();
  }

  const tb::Group& group_;
  std::size_t half_;
  std::mt19937_64 random_;
  On on_;
  std::vector<tb::Tensor> memories_;
};

}  // namespace

void expect_results(int ranks, const std::vector<Run>& runs, tb::Device device) {
  ASSERT_FALSE(runs.empty());
  std::size_t longest = 0;
  for (const Run& run : runs) {
    for (const Trial::Part& part : run.trial.parts) {
      longest = std::max({longest, part.source.size(), part.destination_bytes});
    }
  }
  on_ranks(ranks, [&](const tb::Group& group) {
    Player player(group, longest, device);
    for (const auto& [trial, arrangement] : runs) {
      ASSERT_TRUE(player.play(trial, arrangement)) << trial.description << ", " << arrangement.name;
    }
  });
}

}  // namespace test

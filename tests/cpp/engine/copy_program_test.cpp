#include <cstdlib>
#include <future>

#include "memory/checksum.hpp"
#include "memory/vectors.hpp"
#include "scene.hpp"

namespace test {
namespace {

// The archive looks for plugins beside the program that it is linked into.
[[maybe_unused]] const int plugins_found =
    ::setenv("TENSORBUS_PLUGIN_PATH", TENSORBUS_PLUGIN_DIR, 1);

constexpr std::array floats{tb::float32, tb::float16, tb::bfloat16};

Placement scattered(Dice& dice, tb::DType dtype, const tb::Shape& shape, bool source) {
  return {dtype, shape, dice.strides(shape, source), dice.below(3)};
}

Placement rows(tb::DType dtype, std::int64_t count, std::int64_t width, std::int64_t pitch) {
  return {dtype, {count, width}, {pitch, 1}};
}

/// The reference folds plain runs with the host's reducers, which have tests of their own.
void reduce(Scene& scene, const Placement& to, const std::vector<Placement>& from,
            tb::ReduceOp op) {
  const Arena::Box destination = scene.destinations.take(to);
  std::vector<Arena::Box> sources;
  std::vector<tb::Region> regions;
  regions.reserve(from.size());
  for (const Placement& placement : from) {
    regions.push_back(sources.emplace_back(scene.sources.take(placement)).region);
  }
  scene.program.reduce(destination.region, regions, op);
  scene.steps.emplace_back([=](Bytes& output, const Bytes& input) {
    std::vector<Bytes> runs;
    std::vector<const std::byte*> starts;
    starts.reserve(sources.size());
    for (const Arena::Box& source : sources) {
      starts.push_back(
          reinterpret_cast<std::byte*>(runs.emplace_back(read_box(input, source)).data()));
    }
    auto* const folded = reinterpret_cast<std::byte*>(runs.front().data());
    const tb::DType dtype = sources.front().dtype();
    tb::reducer_for(dtype, op)({{&folded, 1}, starts, std::ssize(destination.positions)});
    write_box(output, destination, runs.front(), dtype);
  });
}

bool has_reduction(tb::DType dtype, tb::ReduceOp op) try {
  return tb::reducer_for(dtype, op) != nullptr;
} catch (const tb::InvalidArgument&) {
  return false;
}

/// Random bits are seldom zeros, infinities, NaNs or subnormals. These often are.
Bytes hard_input(const Scene& scene) {
  constexpr std::array<std::uint16_t, 16> halves{
      0, 0, 0, 0, 0, 0, 0, 1, 0x8000, 0x8000, 0x7f80, 0xfc00, 0x7ff0, 0xffff, 0x3f80, 0x3c01};
  Bytes input = scene.random_input(2);
  for (std::size_t at = 0; at + 1 < input.size(); at += 2) {
    std::memcpy(&input[at], &halves.at(input[at] % halves.size()), 2);
  }
  return input;
}

class Program : public OnRoute {
 protected:
  static Scene scene() { return {GetParam().from, GetParam().to}; }
};
ON_EVERY_ROUTE(Program);

TEST_P(Program, RunsAgainWithBasesOfAnyAlignment) {
  constexpr std::array dtypes{tb::uint8, tb::bfloat16, tb::float32, tb::complex128};
  Scene made = scene();
  Dice dice(1);
  for (std::size_t piece = 0; piece < 120; ++piece) {
    const tb::Shape shape = dice.shape();
    const tb::DType dtype = dtypes.at(piece % dtypes.size());
    made.copy(scattered(dice, dtype, shape, false), scattered(dice, dtype, shape, true));
  }
  EXPECT_TRUE(made.run(made.random_input(1)));
  EXPECT_TRUE(made.run(made.random_input(2), 4, 8));
  EXPECT_TRUE(made.run(made.random_input(3), 1, 0));
}

TEST_P(Program, CutsLargeAndDeepPiecesAmongSmallOnes) {
  Scene made = scene();
  made.copy(rows(tb::int64, 1, 150'001, 0), rows(tb::int64, 1, 150'001, 0));
  for (int width = 1; width < 40; ++width)
    made.copy(rows(tb::uint8, 1, width, 0), rows(tb::uint8, 1, width, 0));
  made.copy(rows(tb::int64, 301, 96, 96), rows(tb::int64, 301, 96, 192));
  made.copy(rows(tb::int64, 3, 5000, 5002), rows(tb::int64, 3, 5000, 5004));
  made.copy({tb::int16, {131, 257}, {257, 1}}, {tb::int16, {131, 257}, {1, 131}});
  const tb::Shape deep{2, 3, 2, 3, 2, 3, 2};
  made.copy({tb::int32, deep, {216, 72, 36, 12, 6, 2, 1}},
            {tb::int32, deep, {1, 2, 6, 12, 36, 72, 216}});
  EXPECT_TRUE(made.run(made.random_input()));
}

TEST_P(Program, CastsBesideCopies) {
  Scene made = scene();
  Dice dice(2);
  for (const tb::DType from : floats) {
    for (const tb::DType to : floats) {
      made.copy(rows(to, 5, 2500, 2504), rows(from, 5, 2500, 5000));
      for (int piece = 0; piece < 6; ++piece) {
        const tb::Shape shape = dice.shape();
        made.copy(scattered(dice, to, shape, false), scattered(dice, from, shape, true));
      }
    }
  }
  EXPECT_TRUE(made.run(made.random_input()));
  EXPECT_TRUE(made.run(hard_input(made), 4, 4));
}

TEST_P(Program, ReducesToTheBitsThatTheHostGives) {
  Scene made = scene();
  Dice dice(3);
  for (const tb::DType dtype :
       {tb::boolean, tb::int8, tb::uint16, tb::int32, tb::int64, tb::uint64, tb::float16,
        tb::bfloat16, tb::float32, tb::float64, tb::complex64, tb::float8_e4m3fn}) {
    for (auto op = tb::ReduceOp::sum; op <= tb::ReduceOp::bitwise_xor;
         op = tb::ReduceOp(static_cast<int>(op) + 1)) {
      if (!has_reduction(dtype, op)) continue;
      reduce(made, rows(dtype, 3, 64, 80),
             {rows(dtype, 3, 64, 64), rows(dtype, 3, 64, 96), rows(dtype, 3, 64, 128)}, op);
      const tb::Shape shape{1 + dice.below(4), 1 + dice.below(4), 1 + dice.below(8)};
      std::vector<Placement> sources;
      for (std::int64_t left = dice.below(4); left >= 0; --left)
        sources.push_back(scattered(dice, dtype, shape, true));
      reduce(made, scattered(dice, dtype, shape, false), sources, op);
    }
  }
  EXPECT_TRUE(made.run(made.random_input()));
  EXPECT_TRUE(made.run(hard_input(made), 8, 8));
}

TEST_P(Program, ReducesLargePiecesAndCastsTheResult) {
  Scene made = scene();
  for (const tb::DType from : floats) {
    for (const tb::DType to : floats) {
      reduce(made, rows(to, 3, 6000, 6004), {rows(from, 3, 6000, 6000), rows(from, 3, 6000, 6008)},
             tb::ReduceOp::sum);
    }
  }
  EXPECT_TRUE(made.run(made.random_input()));
}

TEST_P(Program, ReducesMoreThanItsScratchHolds) {
  Scene made = scene();
  const Placement source = rows(tb::complex128, 1, 10'000, 0);
  reduce(made, source, std::vector(60, source), tb::ReduceOp::sum);
  EXPECT_TRUE(made.run(made.random_input()));
}

using ProgramWithin = OnDevice;
ON_EVERY_DEVICE(ProgramWithin);
ALSO_ON_OPENCL(ProgramWithin);

TEST_P(ProgramWithin, FillsWithAnElementOfAnyWidth) {
  Scene made(device(), device());
  Dice dice(4);
  for (const tb::DType dtype :
       {tb::uint8, tb::float32, tb::complex128, tb::DType::parse("uint8_x3")}) {
    const Bytes element = random_bytes(static_cast<std::size_t>(dtype.element_bits() / 8));
    for (const Placement& placement :
         {rows(dtype, 2, 40'000, 40'001), scattered(dice, dtype, {5, 3, 8}, false)}) {
      const Arena::Box box = made.destinations.take(placement);
      made.program.fill(box.region, std::as_bytes(std::span(element)));
      made.steps.emplace_back([=](Bytes& output, const Bytes& /*input*/) {
        for (const std::int64_t at : box.positions) std::ranges::copy(element, output.begin() + at);
      });
    }
  }
  EXPECT_TRUE(made.run({}));
}

TEST_P(ProgramWithin, RefusesWhatItCannotDo) {
  Scene made(device(), device());
  const auto region = [&](tb::DType dtype, std::int64_t width) {
    return made.sources.take(rows(dtype, 2, width, 8)).region;
  };
  const tb::Region to = region(tb::float32, 4);
  const std::array mixed{region(tb::float32, 4), region(tb::float16, 4)};
  tb::CopyProgram& program = made.program;
  EXPECT_ERROR(tb::InvalidArgument, "[2, 5]", program.copy(to, region(tb::float32, 5)));
  EXPECT_ERROR(tb::Unsupported, "int32", program.copy(to, region(tb::int32, 4)));
  EXPECT_ERROR(tb::InvalidArgument, "one dtype", program.reduce(to, mixed, tb::ReduceOp::sum));
  EXPECT_ERROR(tb::InvalidArgument, "one source", program.reduce(to, {}, tb::ReduceOp::sum));
  EXPECT_ERROR(tb::InvalidArgument, "takes 4 bytes", program.fill(to, {}));
  made.copy(rows(tb::int8, 2, 3, 4), rows(tb::int8, 2, 3, 5));
  EXPECT_ERROR(tb::InvalidArgument, "2 bases", program.run({}));
  EXPECT_TRUE(made.run(made.random_input()));
  EXPECT_ERROR(tb::InvalidArgument, "has run", program.copy(to, mixed[0]));
}

Scene many_pieces(tb::DType to) {
  Scene made("sim:0", "sim:0");
  for (int piece = 1; piece <= 300; ++piece)
    made.copy(rows(to, 4, piece, 300), rows(tb::float32, 4, piece, 400));
  return made;
}

TEST(ProgramOnSim, TakesOneLaunchForAllItsPieces) {
  Scene made = many_pieces(tb::bfloat16);
  SIM(fail)("launch", 1, TB_DEVICE_ERROR);
  EXPECT_TRUE(made.run(made.random_input()));
  EXPECT_ERROR(tb::DeviceError, "sim:0", made.run(made.random_input()));
  EXPECT_TRUE(made.run(made.random_input()));
}

TEST(ProgramOnSim, RunsAfterItsTableFailedToArrive) {
  for (const int good_calls : {0, 1, 2}) {
    Scene made = many_pieces(tb::float32);
    // The scene's own two uploads come first.
    SIM(fail)("copy", 2 + good_calls, TB_DEVICE_ERROR);
    EXPECT_ERROR(tb::DeviceError, "sim:0", made.run(made.random_input()));
    EXPECT_TRUE(made.run(made.random_input()));
  }
}

TEST(ProgramOnSim, RefusesToCastElementsThatAreNotAligned) {
  Scene made = many_pieces(tb::float16);
  EXPECT_ERROR(tb::InvalidArgument, "aligned", made.run(made.random_input(), 2, 0));
  EXPECT_TRUE(made.run(made.random_input(), 4, 2));
}

TEST(ProgramOnSim, TakesTurnsAmongThreads) {
  Scene made = many_pieces(tb::float32);
  const auto run = [&](std::uint64_t seed) {
    return static_cast<bool>(made.run(made.random_input(seed)));
  };
  auto other = std::async(std::launch::async, [&] { return run(1) && run(2); });
  EXPECT_TRUE(run(3) && run(4));
  EXPECT_TRUE(other.get());
}

/// The definition in kernels/mix.h, a byte at a time.
std::uint64_t plain_checksum(std::span<const std::uint8_t> bytes) {
  std::vector<std::uint64_t> words((bytes.size() + 7) / 8);
  for (std::size_t at = 0; at < bytes.size(); ++at)
    words[at / 8] |= std::uint64_t{bytes[at]} << at % 8 * 8;
  std::uint64_t sum = tb::kernels::tb_mix(bytes.size(), ~std::uint64_t{0});
  for (std::size_t at = 0; at < words.size(); ++at) sum += tb::kernels::tb_mix(words[at], at);
  return sum;
}

tb::ByteRange range_of(const Buffer& buffer, tb::Device device, std::size_t start,
                       std::size_t bytes) {
  return {{&tb::Backend::of(device), reinterpret_cast<std::byte*>(buffer.data() + start)},
          static_cast<std::int64_t>(bytes)};
}

using Checksum = OnDevice;
ON_EVERY_DEVICE(Checksum);
ALSO_ON_OPENCL(Checksum);

TEST_P(Checksum, IsTheSameOnEveryDeviceAndAtEveryAddress) {
  const Bytes bytes = random_bytes(2 * mebibyte);
  const Buffer buffer(device(), bytes);
  std::vector<tb::ByteRange> ranges;
  std::vector<std::uint64_t> expected;
  for (const std::size_t start : {0UL, 3UL, 8UL}) {
    for (const std::size_t size : {0UL, 1UL, 8UL, 31UL, 4096UL, mebibyte + 13}) {
      ranges.push_back(range_of(buffer, device(), start, size));
      expected.push_back(plain_checksum(std::span(bytes).subspan(start, size)));
    }
  }
  EXPECT_EQ(tb::checksums(ranges), expected);
}

TEST_P(Checksum, ChangesWithABitAnOrderOrALength) {
  const auto sum = [](const Bytes& bytes) {
    const Buffer buffer(device(), bytes);
    return tb::checksums(std::array{range_of(buffer, device(), 0, bytes.size())}).at(0);
  };
  const Bytes original = random_bytes(100);
  Bytes flipped = original;
  flipped.back() ^= 1U;
  Bytes swapped = original;
  std::swap_ranges(swapped.begin(), swapped.begin() + 8, swapped.begin() + 8);
  EXPECT_NE(sum(flipped), sum(original));
  EXPECT_NE(sum(swapped), sum(original));
  EXPECT_NE(sum(Bytes(5)), sum(Bytes(6)));
}

}  // namespace
}  // namespace test

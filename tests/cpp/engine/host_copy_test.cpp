// The host's vectors and streaming stores, which a program uses only for tens of megabytes.
#include "memory/host_copy.hpp"

#include "memory/vector_set.hpp"
#include "scene.hpp"

namespace test {
namespace {

std::byte* start_of(Bytes& bytes) { return reinterpret_cast<std::byte*>(bytes.data()); }

testing::AssertionResult streams(const Placement& to, const Placement& from) {
  const Arena::Box source = Arena("cpu", 0).take(from);
  const Arena::Box destination = Arena("cpu", 1).take(to);
  Bytes input = random_bytes(from.buffer_bytes, 1);
  Bytes output = random_bytes(to.buffer_bytes, 2);
  Bytes expected = output;
  write_box(expected, destination, read_box(input, source), from.dtype);
  const std::array bases{start_of(input), start_of(output)};
  tb::copy_on_host(tb::Transfer::between(destination.region, source.region), {bases},
                   tb::Stores::streaming);
  return same_bytes(output, expected) << ": " << from << " to " << to;
}

TEST(HostCopy, StreamsRowsOfAnyLengthPitchAndAlignment) {
  for (const std::int64_t width : {255, 256, 321, 4096, 16'384, 37'000}) {
    for (const std::int64_t pitch : {width + 1, (width / 64 + 1) * 64, -(width / 64 + 1) * 64}) {
      for (const std::int64_t margin : {0, 1, 48}) {
        EXPECT_TRUE(streams({tb::uint8, {6, width}, {pitch, 1}, margin},
                            {tb::uint8, {6, width}, {2 * width, 1}}));
      }
    }
  }
  EXPECT_TRUE(streams({tb::int32, {3, 2, 5, 80}, {800, 400, 80, 1}},
                      {tb::int32, {3, 2, 5, 80}, {81, 243, 486, 1}}));
}

/// Narrows into the middle of a buffer, so that a write beside the run shows.
testing::AssertionResult narrows(tb::Converter convert, tb::DType dtype, Bytes input,
                                 std::int64_t shift, tb::Stores stores) {
  const std::int64_t count = std::ssize(input) / 4;
  Placement to(dtype, {count}, {1}, 32);
  to.first_byte -= shift;
  Bytes output = random_bytes(to.buffer_bytes);
  Bytes expected = output;
  write_box(expected, Arena("cpu", 0).take(to), input, tb::float32);
  convert(start_of(output) + to.first_byte, start_of(input), count, stores);
  return same_bytes(output, expected) << ": " << count << " of " << dtype.name();
}

using HostCast = testing::TestWithParam<const char*>;
INSTANTIATE_TEST_SUITE_P(, HostCast, testing::Values("baseline", "avx2", "avx512"), device_label);

TEST_P(HostCast, GivesTheBitsThatKernelsGive) {
  const tb::vectors::VectorSet* set = tb::vectors::find_set(GetParam());
  if (set == nullptr) GTEST_SKIP() << "this processor has no " << GetParam();
  // Each top half, above the bits at which rounding turns.
  Bytes hard;
  for (int top = 0; top < 0x10000; ++top) {
    for (const int tail : {0, 1, 0x1000, 0x3000, 0x8000, 0xffff}) {
      for (const int byte : {tail, tail >> 8, top, top >> 8})
        hard.push_back(static_cast<std::uint8_t>(byte));
    }
  }
  for (const auto& [dtype, convert] : {std::pair(tb::bfloat16, set->narrow_to_bfloat16),
                                       std::pair(tb::float16, set->narrow_to_float16)}) {
    if (convert == nullptr) continue;
    EXPECT_TRUE(narrows(convert, dtype, hard, 0, tb::Stores::cached));
    for (std::size_t shift = 0; shift < 64; ++shift) {
      EXPECT_TRUE(narrows(convert, dtype, random_bytes(4 * (32 + 3 * shift)),
                          static_cast<std::int64_t>(shift), tb::Stores::streaming));
    }
  }
}

}  // namespace
}  // namespace test

// Copies are checked against a reference that moves one bit at a time. Whole buffers are compared,
// so a write outside the destination shows too.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "placements.hpp"

namespace test {
namespace {

/// Packed elements come in rows of eight, which are whole bytes.
Placement place(tb::DType dtype, tb::Shape shape, tb::Strides strides, std::int64_t margin) {
  if (dtype.element_bits() % 8 != 0) {
    for (std::int64_t& stride : strides) stride *= 8;
    shape.push_back(8);
    strides.push_back(1);
  }
  return {dtype, std::move(shape), std::move(strides), margin};
}

/// Indexed by element, then bit.
std::vector<bool> read_bits(const Bytes& buffer, const Placement& placement) {
  std::vector<bool> bits;
  for (const std::int64_t start : placement.positions()) {
    for (std::int64_t at = start; at < start + placement.dtype.element_bits(); ++at) {
      bits.push_back((buffer.at(static_cast<std::size_t>(at / 8)) >> (at % 8) & 1) != 0);
    }
  }
  return bits;
}

Bytes with_bits(Bytes buffer, const Placement& placement, const std::vector<bool>& bits) {
  std::size_t next = 0;
  for (const std::int64_t start : placement.positions()) {
    for (std::int64_t at = start; at < start + placement.dtype.element_bits(); ++at) {
      std::uint8_t& byte = buffer.at(static_cast<std::size_t>(at / 8));
      const int mask = 1 << (at % 8);
      byte = static_cast<std::uint8_t>(bits[next++] ? byte | mask : byte & ~mask);
    }
  }
  return buffer;
}

/// An IEEE 754 binary format, worked out by arithmetic and not by shifting bits.
struct Format {
  tb::DType dtype;
  int fraction_bits;
  int bias;

  [[nodiscard]] std::uint32_t sign() const { return 1U << (dtype.bits - 1); }
  [[nodiscard]] std::uint32_t infinity() const { return sign() - (1U << fraction_bits); }

  [[nodiscard]] double decode(std::uint32_t code) const {
    if (code >= sign()) return -decode(code - sign());
    if (code >= infinity()) return code == infinity() ? HUGE_VAL : std::nan("");
    const int exponent = std::max(static_cast<int>(code >> fraction_bits), 1);
    return std::ldexp(code - std::ldexp(exponent - 1, fraction_bits),
                      exponent - bias - fraction_bits);
  }

  [[nodiscard]] std::uint32_t encode(double value) const {
    if (std::signbit(value)) return sign() + encode(-value);
    if (value == 0 || std::isinf(value)) return value == 0 ? 0 : infinity();
    const int exponent = std::max(std::ilogb(value) + bias, 1);
    const double code = std::nearbyint(std::ldexp(value, fraction_bits + bias - exponent)) +
                        std::ldexp(exponent - 1, fraction_bits);
    return static_cast<std::uint32_t>(std::min<double>(code, infinity()));
  }

  [[nodiscard]] std::uint32_t code_at(const Bytes& bytes, std::size_t index) const {
    std::uint32_t code = 0;
    std::memcpy(&code, &bytes.at(index * dtype.bits / 8), dtype.bits / 8);
    return code;
  }
};

constexpr std::array<Format, 3> formats{
    {{tb::float32, 23, 127}, {tb::float16, 10, 15}, {tb::bfloat16, 7, 127}}};

/// Every 16-bit code; or, for float32, each top half above the bits at which rounding turns.
Bytes hard_values(const Format& format) {
  const std::vector<int> tails{0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001};
  std::vector<std::uint16_t> halves;
  for (int code = 0; code < 0x10000; ++code) {
    for (const int tail : format.dtype.bits == 32 ? tails : std::vector{0}) {
      if (format.dtype.bits == 32) halves.push_back(static_cast<std::uint16_t>(tail));
      halves.push_back(static_cast<std::uint16_t>(code));
    }
  }
  Bytes bytes(halves.size() * 2);
  std::memcpy(bytes.data(), halves.data(), bytes.size());
  return bytes;
}

class Copy : public OnRoute {
 protected:
  static void check_random_copies(const std::vector<tb::DType>& dtypes, std::uint64_t rounds) {
    for (std::uint64_t seed = 0; seed < rounds; ++seed) {
      Dice dice(seed);
      const tb::DType dtype = dtypes[seed % dtypes.size()];
      const tb::Shape shape = dice.shape();
      const std::int64_t margin = dice.below(3);
      const Placement from = place(dtype, shape, dice.strides(shape, true), margin);
      const Placement to =
          place(dtype, shape, dice.strides(shape, false), seed % 2 == 0 ? margin : 0);
      const Bytes input = random_bytes(from.buffer_bytes, seed);
      const Bytes before = random_bytes(to.buffer_bytes, ~seed);
      const Buffer source(GetParam().from, input);
      const Buffer destination(GetParam().to, before);
      SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << from << " to " << to);
      tb::copy(to.in(destination), from.in(source));
      ASSERT_TRUE(same_bytes(destination.read(), with_bits(before, to, read_bits(input, from))));
    }
  }

  /// With a step of -1 the source is read backwards, which takes the strided path.
  static void check_cast(const Format& from, const Format& to, std::int64_t step) {
    const Bytes input = hard_values(from);
    const Buffer source(GetParam().from, input);
    const tb::Tensor values = source.tensor().view(from.dtype);
    const std::int64_t count = values.size();
    const tb::Tensor result = tb::empty({count}, to.dtype, GetParam().to);
    tb::copy(result, step > 0 ? values : values.slice(0, count - 1, -1, -1), {.cast = true});
    const Bytes output = bytes_of(result);
    for (std::size_t index = 0, last = static_cast<std::size_t>(count - 1); index <= last;
         ++index) {
      const double value = from.decode(from.code_at(input, step > 0 ? index : last - index));
      const std::uint32_t code = to.code_at(output, index);
      if (std::isnan(value) ? std::isnan(to.decode(code)) : code == to.encode(value)) continue;
      FAIL() << from.dtype.name() << ' ' << value << " became " << to.dtype.name() << ' '
             << to.decode(code);
    }
  }
};

ON_EVERY_ROUTE(Copy);

TEST_P(Copy, FollowsAnyStrides) {
  check_random_copies({tb::uint8, tb::bfloat16, tb::float32, tb::int64, tb::complex128,
                       tb::DType::parse("uint8_x3"), tb::float4_e2m1fn_x2},
                      140);
}

TEST_P(Copy, MovesRowsOfPackedElements) {
  check_random_copies({tb::float4_e2m1fn, tb::float6_e2m3fn, tb::DType::parse("uint1")}, 30);
}

TEST_P(Copy, CastsToNearestEven) {
  for (const Format& from : formats) {
    for (const Format& to : formats) {
      if (from.dtype == to.dtype) continue;
      check_cast(from, to, 1);
      check_cast(from, to, -1);
    }
  }
}

TEST_P(Copy, MovesMoreThanItsStagingBuffersHold) {
  const Bytes input = random_bytes((65 * mebibyte) + 3);
  const Buffer source(GetParam().from, input);
  EXPECT_TRUE(same_bytes(bytes_of(source.tensor().copy_to(GetParam().to)), input));
}

TEST_P(Copy, MovesStridedRowsLargerInAllThanItsStagingBuffers) {
  constexpr std::int64_t rows = 1031;
  constexpr std::int64_t pitch = 66'000;
  constexpr std::int64_t width = 65'992;
  const Bytes input = random_bytes(rows * pitch);
  Bytes expected(input.size());
  const Buffer source(GetParam().from, input);
  const Buffer destination(GetParam().to, expected);
  const auto table = [](const Buffer& buffer) {
    return buffer.tensor().reshape({rows, pitch}).slice(1, 0, width).view(tb::int64);
  };
  tb::copy(table(destination), table(source).slice(0, rows - 1, -1, -1));
  for (std::int64_t row = 0; row < rows; ++row) {
    std::copy_n(input.end() - ((row + 1) * pitch), width, expected.begin() + (row * pitch));
  }
  EXPECT_TRUE(same_bytes(destination.read(), expected));
}

using CopyWithin = OnDevice;
ON_EVERY_DEVICE(CopyWithin);
ALSO_ON_OPENCL(CopyWithin);

TEST_P(CopyWithin, ReadsAnOverlappingSourceBeforeWritingIt) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    Dice dice(seed);
    const tb::Shape shape = dice.shape();
    const Placement from(tb::int16, shape, dice.strides(shape, true), 1);
    const Placement to(tb::int16, shape, dice.strides(shape, false), static_cast<int>(seed % 3));
    const Bytes before = random_bytes(std::max(from.buffer_bytes, to.buffer_bytes), seed);
    const Buffer buffer(device(), before);
    tb::copy(to.in(buffer), from.in(buffer));
    ASSERT_TRUE(same_bytes(buffer.read(), with_bits(before, to, read_bits(before, from))))
        << from << " to " << to;
  }
}

TEST_P(CopyWithin, RefusesMismatchesAndWritesNothing) {
  const Bytes before = random_bytes(64);
  const Buffer buffer(device(), before);
  const tb::Tensor to = buffer.tensor().view(tb::float32);
  const tb::Tensor from = tb::empty({16}, tb::float32);
  const void* constant = buffer.data();
  EXPECT_ERROR(tb::InvalidArgument, "[4, 4]", tb::copy(to, from.reshape({4, 4})));
  EXPECT_ERROR(tb::InvalidArgument, "cast", tb::copy(to, tb::empty({16}, tb::float16)));
  EXPECT_ERROR(tb::Error, "int32", tb::copy(to, from.view(tb::int32), {.cast = true}));
  EXPECT_ERROR(tb::Error, "read-only", tb::copy(tb::from_blob(constant, {16}, tb::float32), from));
  EXPECT_ERROR(
      tb::InvalidArgument, "",
      tb::copy(tb::from_blob(buffer.data(), {16}, tb::float32, {.strides = tb::Strides{0}}), from));
  EXPECT_TRUE(same_bytes(buffer.read(), before));
}

TEST_P(CopyWithin, NeverChangesAPackedElementBesideTheDestination) {
  const Buffer buffer(device(), Bytes(4, 0xff));
  const tb::Tensor to = buffer.tensor().view(tb::float4_e2m1fn);
  const tb::Tensor from = Buffer("cpu", Bytes(4)).tensor().view(tb::float4_e2m1fn);
  EXPECT_ERROR(tb::InvalidArgument, "byte", tb::copy(to.slice(0, 0, 8, 2), from.slice(0, 0, 4)));
  EXPECT_ERROR(tb::InvalidArgument, "byte", tb::copy(to.slice(0, 0, 3), from.slice(0, 0, 3)));
  EXPECT_EQ(buffer.read(), Bytes(4, 0xff));
}

TEST_P(CopyWithin, MovesAWholePackedTensorThatEndsInsideAByte) {
  const Buffer buffer("cpu", {0x21, 0x03});
  const tb::Tensor odd = tb::from_blob(buffer.data(), {3}, tb::float4_e2m1fn);
  EXPECT_EQ(bytes_of(odd.copy_to(device())), buffer.read());
}

TEST_P(CopyWithin, TakesTensorsWithNoElements) {
  const tb::Tensor copied = tb::empty({3, 0}, tb::int64).copy_to(device()).copy_to("cpu");
  EXPECT_EQ(list(copied.shape()), (tb::Shape{3, 0}));
}

}  // namespace
}  // namespace test

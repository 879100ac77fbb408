// Every set of vectors must give the reference's very bits, NaNs too, and so each other's.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstdint>
#include <cstring>
#include <random>

#include "memory/vector_set.hpp"
#include "plain_reduction.hpp"
#include "support.hpp"
#include "variables.hpp"

namespace test {
namespace {

using enum tb::ReduceOp;
using Sources = std::vector<Bytes>;

std::size_t size_of(tb::DType dtype) { return dtype.bits / 8U; }

Bytes reference(tb::DType dtype, tb::ReduceOp op, const Sources& sources) {
  return reduce_plainly({sources.begin(), sources.end()}, dtype, op);
}

template <class Value>
Bytes pack(const std::vector<Value>& values) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(values.data());
  return {first, first + values.size() * sizeof(Value)};
}

/// A third each of any bits; of floats near 1, whose sums round and whose products stay finite;
/// and of codes beside a run of ones: zeros, subnormals, extremes, infinities and NaNs.
std::uint64_t awkward_code(int bits, std::mt19937_64& random) {
  const std::uint64_t sign = random() % 2 << (bits - 1);
  const std::uint64_t two = 1ULL << (bits - 2);
  const auto kind = random() % 3;
  if (kind == 0) return random();
  if (kind == 1) return sign | (two - (two >> 4) + random() % (two >> 3));
  const std::uint64_t ones = 2 * two - std::max<std::uint64_t>(2 * two >> random() % 13, 1);
  return sign ^ (random() % 3 == 0 ? 0 : ones + random() % 3 - 1);
}

Sources awkward_sources(tb::DType dtype, std::size_t count, std::size_t bytes) {
  const int bits = dtype.code == tb::complex64.code ? dtype.bits / 2 : dtype.bits;
  const auto step = static_cast<std::size_t>(bits / 8);
  std::mt19937_64 random(count);
  Sources sources(count, Bytes(bytes));
  for (Bytes& source : sources) {
    for (std::size_t at = 0; at < bytes; at += step) {
      const std::uint64_t code = awkward_code(bits, random);
      std::memcpy(&source[at], &code, step);
    }
  }
  return sources;
}

/// Pages between two that fault, so that reading too far is caught as well as writing.
class Fenced {
 public:
  explicit Fenced(std::size_t least) : bytes_((least + page_ - 1) / page_ * page_) {
    void* all = ::mmap(nullptr, bytes_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    begin_ = static_cast<std::byte*>(all) + page_;
    if (::mprotect(begin_, bytes_, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { ::munmap(begin_ - page_, bytes_ + 2 * page_); }

  [[nodiscard]] std::byte* begin() const { return begin_; }
  [[nodiscard]] std::byte* end() const { return begin_ + bytes_; }

  /// Fills the rest with a pattern.
  std::byte* place(std::size_t offset, const Bytes& contents, std::size_t bytes) {
    std::memset(begin_, 0xA5, bytes_);
    std::memcpy(begin_ + offset, contents.data(), bytes);
    return begin_ + offset;
  }

  /// Whether it is as `place` would leave it.
  [[nodiscard]] testing::AssertionResult holds(const std::byte* at, const Bytes& contents,
                                               std::size_t bytes) const {
    Bytes expected(bytes_, 0xA5);
    std::copy_n(contents.begin(), bytes, expected.begin() + (at - begin_));
    const auto* first = reinterpret_cast<const std::uint8_t*>(begin_);
    return same_bytes({first, first + bytes_}, expected);
  }

 private:
  std::size_t page_ = static_cast<std::size_t>(::getpagesize());
  std::size_t bytes_;
  std::byte* begin_;
};

class Vectors : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    set = tb::vectors::find_set(GetParam());
    if (set == nullptr) GTEST_SKIP() << "this processor has no " << GetParam();
  }

  [[nodiscard]] Bytes reduce(tb::DType dtype, tb::ReduceOp op, const Sources& sources) const {
    Bytes result(sources[0].size());
    auto* to = reinterpret_cast<std::byte*>(result.data());
    std::vector<const std::byte*> from;
    for (const Bytes& source : sources) {
      from.push_back(reinterpret_cast<const std::byte*>(source.data()));
    }
    const auto count = static_cast<std::int64_t>(result.size() / size_of(dtype));
    reducer_in(*set, dtype, op)({{&to, 1}, from, count});
    return result;
  }

  void check(tb::DType dtype, tb::ReduceOp op, const Sources& sources) const {
    EXPECT_TRUE(same_bytes(reduce(dtype, op, sources), reference(dtype, op, sources)))
        << to_string(op) << " of " << sources.size() << " of " << dtype.name();
  }

  void check_every_operation(tb::DType dtype, const Sources& sources) const {
    for (const tb::ReduceOp op : reductions_of(dtype)) check(dtype, op, sources);
  }

  /// One element from each value.
  template <class Value>
  [[nodiscard]] Value fold(tb::DType dtype, tb::ReduceOp op,
                           std::initializer_list<Value> values) const {
    Sources sources;
    for (const Value value : values) sources.push_back(pack<Value>({value}));
    Value result{};
    std::memcpy(&result, reduce(dtype, op, sources).data(), sizeof result);
    return result;
  }

  const tb::vectors::VectorSet* set = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, Vectors, testing::Values("baseline", "avx2", "avx512"), device_label);

TEST_P(Vectors, EveryOperationOfEveryDtypeMatchesTheReference) {
  for (const tb::DType dtype : reducible_dtypes()) {
    for (const std::size_t sources : {1U, 2U, 3U, 4U, 7U, 8U, 33U}) {
      const std::size_t count = sources < 5 ? 2047 : 191;
      check_every_operation(dtype, awkward_sources(dtype, sources, count * size_of(dtype)));
    }
  }
}

TEST_P(Vectors, EveryPairOfBytesMatchesTheReference) {
  Sources pairs(2);
  for (unsigned pair = 0; pair < 1U << 16; ++pair) {
    pairs[0].push_back(static_cast<std::uint8_t>(pair));
    pairs[1].push_back(static_cast<std::uint8_t>(pair >> 8));
  }
  for (const tb::DType dtype : reducible_dtypes()) {
    if (dtype.bits != 8 || dtype == tb::boolean) continue;
    for (const tb::ReduceOp op : {sum, avg, prod, min, max}) check(dtype, op, pairs);
  }
}

TEST_P(Vectors, EveryHalfPrecisionValueMatchesTheReference) {
  std::vector<std::uint16_t> codes;
  codes.reserve(1U << 16);
  for (unsigned code = 0; code < 1U << 16; ++code) codes.push_back(code & 0xFFFF);
  for (const tb::DType dtype : {tb::float16, tb::bfloat16}) {
    const Bytes others = awkward_sources(dtype, 1, 2 * codes.size())[0];
    check(dtype, sum, {pack(codes)});
    for (const tb::ReduceOp op : {sum, avg, prod}) check(dtype, op, {pack(codes), others});
  }
}

TEST_P(Vectors, HalfPrecisionIsAccumulatedInSingleAndRoundedOnce) {
  using Half = std::uint16_t;
  // 2048 + 1 + 1 and 256 + 1 + 1, where each 1 alone would be lost.
  EXPECT_EQ(fold<Half>(tb::float16, sum, {0x6800, 0x3C00, 0x3C00}), 0x6801);
  EXPECT_EQ(fold<Half>(tb::bfloat16, sum, {0x4380, 0x3F80, 0x3F80}), 0x4381);
  // 2049 and 2051 are ties.
  EXPECT_EQ(fold<Half>(tb::float16, sum, {0x6800, 0x3C00}), 0x6800);
  EXPECT_EQ(fold<Half>(tb::float16, sum, {0x6801, 0x3C00}), 0x6802);
  // 65504 overflows only if the result does.
  EXPECT_EQ(fold<Half>(tb::float16, avg, {0x7BFF, 0x7BFF}), 0x7BFF);
  EXPECT_EQ(fold<Half>(tb::float16, sum, {0x7BFF, 0x7BFF, 0xFBFF}), 0x7BFF);
  EXPECT_EQ(fold<Half>(tb::float16, sum, {0x7BFF, 0x7BFF}), 0x7C00);
}

TEST_P(Vectors, SpecialValuesFollowIeee754) {
  using Bits = std::uint32_t;
  constexpr Bits minus = 0x80000000;
  constexpr Bits infinity = 0x7F800000;
  constexpr Bits nan = 0x7FC00000;
  EXPECT_EQ(fold<Bits>(tb::float32, sum, {minus, minus}), minus);
  EXPECT_EQ(fold<Bits>(tb::float32, sum, {infinity, minus | infinity}), nan);
  EXPECT_EQ(fold<Bits>(tb::float32, sum, {1, 2}), 3U);
  EXPECT_EQ(fold<Bits>(tb::float32, min, {0, minus, 0}), minus);
  EXPECT_EQ(fold<Bits>(tb::float32, max, {minus, 0, minus}), 0U);
  EXPECT_EQ(fold<Bits>(tb::float32, max, {0, 0xFF800123, infinity}), nan);
  EXPECT_EQ(fold<Bits>(tb::float32, logical_or, {0, minus}), 0U);
  EXPECT_EQ(fold<Bits>(tb::float32, logical_and, {nan, 1}), 0x3F800000U);
  EXPECT_EQ(fold<float>(tb::float32, sum, {1e8F, 1, -1e8F, 1}), 1) << "from first to last";
}

TEST_P(Vectors, IntegersWrapButTheirMeanIsExact) {
  EXPECT_EQ(fold<std::int8_t>(tb::int8, sum, {127, 1}), -128);
  EXPECT_EQ(fold<std::uint16_t>(tb::uint16, prod, {65535, 65535}), 1);
  EXPECT_EQ(fold<std::int64_t>(tb::int64, prod, {INT64_MIN, -1}), INT64_MIN);
  EXPECT_EQ(fold<std::int64_t>(tb::int64, avg, {INT64_MAX, INT64_MAX - 2}), INT64_MAX - 1);
  EXPECT_EQ(fold<std::int32_t>(tb::int32, avg, {-3, -4}), -3);
}

TEST_P(Vectors, TheMeanOfVeryManySourcesIsExact) {
  for (const tb::DType dtype : {tb::int8, tb::int32, tb::uint64}) {
    for (const std::size_t count : {1023U, 65535U}) {
      Sources sources = awkward_sources(dtype, count, 4 * size_of(dtype));
      // The largest sum, and one short of it: the greatest quotient, and the greatest remainder.
      for (Bytes& source : sources) std::fill_n(source.begin(), 2 * size_of(dtype), 0xFF);
      sources[0][0] = 0xFE;
      check(dtype, avg, sources);
    }
  }
}

TEST_P(Vectors, AnyLengthAndAlignmentWritesEachDestinationAndNothingElse) {
  constexpr std::size_t most = 1200;
  std::array<Fenced, 5> places{Fenced(2 * most), Fenced(2 * most), Fenced(2 * most),
                               Fenced(2 * most), Fenced(2 * most)};
  std::mt19937_64 random(1);
  for (const tb::DType dtype : reducible_dtypes()) {
    const Sources sources = awkward_sources(dtype, 3, most);
    for (const tb::ReduceOp op : reductions_of(dtype)) {
      const Bytes expected = reference(dtype, op, sources);
      for (int trial = 0; trial < 60; ++trial) {
        const std::size_t count = random() % ((trial % 2 == 0 ? 144 : most) / size_of(dtype) + 1);
        const std::size_t bytes = count * size_of(dtype);
        std::array<std::byte*, 5> at{};
        for (std::size_t index = 0; index < at.size(); ++index) {
          const auto last = static_cast<std::size_t>(places[index].end() - places[index].begin());
          const std::size_t offset = std::array{0UL, last - bytes, random() % 128}[random() % 3];
          at[index] = places[index].place(offset, sources[index % 3], bytes);
        }
        // The first three are the sources, so a destination among those is reduced in place.
        const std::size_t first = random() % 5;
        const std::size_t end = first + 1 + random() % (5 - first);
        const auto stores = random() % 2 == 0 ? tb::Stores::cached : tb::Stores::streaming;
        reducer_in(*set, dtype, op)(
            {{&at[first], end - first}, {at.data(), 3}, static_cast<std::int64_t>(count), stores});
        for (std::size_t index = 0; index < at.size(); ++index) {
          const Bytes& wanted = index >= first && index < end ? expected : sources[index % 3];
          ASSERT_TRUE(places[index].holds(at[index], wanted, bytes))
              << to_string(op) << " of " << count << ' ' << dtype.name() << ", trial " << trial;
        }
      }
    }
  }
}

/// Rounds upwards and flushes subnormals to zero, as a library built with -ffast-math may.
std::fenv_t careless_mode() {
  std::fenv_t saved;
  std::fenv_t mode;
  std::fegetenv(&saved);
  std::fesetround(FE_UPWARD);
  std::fegetenv(&mode);
  std::fesetenv(&saved);
#ifdef __x86_64__
  mode.__mxcsr = (mode.__mxcsr | 0x8040U) & ~0x680U;  // and traps on invalid results and overflow
#else
  mode.__fpcr |= 1U << 24;
#endif
  return mode;
}

TEST_P(Vectors, TheThreadsFloatingPointModeIsIgnoredAndKept) {
  const std::fenv_t mode = careless_mode();
  for (const tb::DType dtype : reducible_dtypes()) {
    const Sources sources = awkward_sources(dtype, 3, 255 * size_of(dtype));
    for (const tb::ReduceOp op : reductions_of(dtype)) {
      std::fesetenv(&mode);
      const Bytes result = reduce(dtype, op, sources);
      const volatile float small = 1e-30F;
      const volatile float rounded = 1 + small;
      std::fesetenv(FE_DFL_ENV);
      EXPECT_TRUE(rounded > 1);
      EXPECT_TRUE(same_bytes(result, reference(dtype, op, sources)))
          << to_string(op) << " of " << dtype.name();
    }
  }
}

TEST_P(Vectors, EveryOtherReductionIsRefused) {
  for (const tb::DType dtype : reducible_dtypes()) {
    const auto offered = reductions_of(dtype);
    for (std::size_t number = 0; number <= tb::vectors::op_count; ++number) {
      const auto op = static_cast<tb::ReduceOp>(number);
      if (std::ranges::count(offered, op) != 0) continue;
      EXPECT_ERROR(tb::InvalidArgument, dtype.name() + " has no reduction",
                   reducer_in(*set, dtype, op));
    }
  }
  using Code = tb::DType::Code;
  for (const tb::DType dtype : {tb::float8_e8m0fnu, tb::float6_e2m3fn, tb::float4_e2m1fn_x2,
                                tb::DType::parse("int4_padded"), tb::DType{Code::floating, 32, 2},
                                tb::DType{Code::signed_integer, 128}, tb::DType{Code::complex, 32},
                                tb::DType{Code::opaque, 64}}) {
    EXPECT_ERROR(tb::InvalidArgument, "cannot be reduced", reducer_in(*set, dtype, sum));
  }
}

TEST_P(Vectors, CopyingBackwardsWritesTheRangeAndNothingElse) {
  const Bytes contents = random_bytes(1024);
  Fenced source(1024);
  Fenced destination(2048);
  for (std::size_t bytes = 64; bytes <= 1024; bytes += 13) {
    for (std::size_t offset = 0; offset < 64; ++offset) {
      std::byte* from = offset % 2 == 0 ? source.begin() : source.end() - bytes;
      std::memcpy(from, contents.data(), bytes);
      std::byte* to = destination.place(offset, contents, 0);
      set->copy_backwards(to, from, bytes);
      ASSERT_TRUE(destination.holds(to, contents, bytes)) << bytes << " at " << offset;
    }
  }
}

TEST(CopyBytes, WritesTheRangeAndNothingElseWhereverTheTwoLie) {
  const Bytes contents = random_bytes(50'000);
  for (const std::size_t bytes : {0U, 1U, 63U, 2047U, 2048U, 2111U, 16384U, 16447U, 49'999U}) {
    Fenced source(bytes + 1);
    Fenced destination(bytes + 8192);
    for (std::byte* from : {source.begin(), source.end() - bytes}) {
      std::memcpy(from, contents.data(), bytes);
      for (const std::size_t ahead : {0U, 1U, 16U, 63U, 64U, 2000U, 4095U}) {
        for (const tb::Stores stores : {tb::Stores::cached, tb::Stores::streaming}) {
          const std::size_t offset = (reinterpret_cast<std::uintptr_t>(from) + ahead) % 4096;
          std::byte* to = destination.place(offset, contents, 0);
          tb::copy_bytes(to, from, static_cast<std::int64_t>(bytes), stores);
          ASSERT_TRUE(destination.holds(to, contents, bytes)) << bytes << ", " << ahead << " ahead";
        }
      }
    }
  }
  tb::copy_bytes(nullptr, nullptr, 0);
}

TEST(VectorSets, TheWidestIsChosenUnlessASettingNarrowsIt) {
  Variables variables({"TENSORBUS_VECTORS="});
  const tb::vectors::VectorSet* unlimited = &tb::vectors::choose_set();
  const tb::vectors::VectorSet* widest = nullptr;
  for (const std::string name : {"baseline", "avx2", "avx512"}) {
    if (const auto* set = tb::vectors::find_set(name)) widest = set;
    variables.set({"TENSORBUS_VECTORS=" + name});
    EXPECT_EQ(&tb::vectors::choose_set(), widest) << name;
  }
  EXPECT_EQ(unlimited, widest);
  variables.set({"TENSORBUS_VECTORS=sse"});
  EXPECT_ERROR(tb::InvalidArgument, "must be baseline, avx2 or avx512", tb::vectors::choose_set());
}

}  // namespace
}  // namespace test

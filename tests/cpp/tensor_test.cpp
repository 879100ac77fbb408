#include <array>
#include <atomic>
#include <limits>
#include <numeric>
#include <optional>

#include "support.hpp"

namespace test {
namespace {

using Values = std::vector<std::int32_t>;

/// The elements in row-major order, found from the pointer and the strides alone.
Values values_of(const tb::Tensor& tensor) {
  Values values;
  for (std::int64_t flat = 0; flat < tensor.size(); ++flat) {
    std::int64_t offset = 0;
    std::int64_t rest = flat;
    for (std::size_t axis = tensor.shape().size(); axis-- > 0; rest /= tensor.shape()[axis]) {
      offset += rest % tensor.shape()[axis] * tensor.strides()[axis];
    }
    values.push_back(tensor.data<const std::int32_t>()[offset]);
  }
  return values;
}

struct Counting : testing::Test {
  Counting() { std::iota(numbers.begin(), numbers.end(), 0); }

  tb::Tensor wrap(const tb::Shape& shape, tb::BlobOptions options = {}) {
    return tb::from_blob(numbers.data(), shape, tb::int32, std::move(options));
  }

  std::array<std::int32_t, 24> numbers{};
};

using FromBlob = Counting;
using Views = Counting;

TEST_F(FromBlob, IsRowMajorByDefaultAndCopiesNothing) {
  const tb::Tensor tensor = wrap({2, 3, 4});
  EXPECT_EQ(tensor.data<std::int32_t>(), numbers.data());
  EXPECT_EQ(list(tensor.strides()), (tb::Strides{12, 4, 1}));
  EXPECT_EQ(tensor.size(), 24);
  EXPECT_EQ(tensor.nbytes(), 96);
  EXPECT_TRUE(tensor.is_contiguous());
  EXPECT_EQ(tensor.memory_kind(), tb::MemoryKind::host);
}

TEST_F(FromBlob, TakesZeroAndNegativeStrides) {
  const tb::Tensor tensor = tb::from_blob(&numbers[4], {2, 3}, tb::int32, {.strides = {{0, -2}}});
  EXPECT_EQ(values_of(tensor), (Values{4, 2, 0, 4, 2, 0}));
  EXPECT_FALSE(tensor.is_contiguous());
}

TEST_F(FromBlob, TakesScalarsAndNullForNoElements) {
  EXPECT_EQ(values_of(tb::from_blob(&numbers[7], {}, tb::int32)), Values{7});
  void* null = nullptr;
  EXPECT_EQ(tb::from_blob(null, {3, 0}, tb::int32).nbytes(), 0);
  EXPECT_ERROR(tb::InvalidArgument, "null", tb::from_blob(null, {3}, tb::int32));
}

TEST_F(FromBlob, KeepsTheLayoutBesideStrides) {
  EXPECT_EQ(wrap({1, 2, 3, 4}, {.strides = {{24, 1, 8, 2}}, .layout = "NCHW"}).layout(), "NCHW");
}

TEST_F(FromBlob, ChecksTheTypeAndConstnessOfPointers) {
  const tb::Tensor tensor = tb::from_blob(std::as_const(numbers).data(), {24}, tb::int32);
  EXPECT_FALSE(tensor.writable());
  EXPECT_FALSE(tensor.slice(0, 1, 3).writable());
  EXPECT_ERROR(tb::Error, "read-only", tensor.data<std::int32_t>());
  EXPECT_ERROR(tb::InvalidArgument, "int32", tensor.data<const float>());
}

TEST_F(FromBlob, RunsTheDeleterWhenTheLastViewGoes) {
  std::vector<void*> deleted;
  std::optional whole = wrap({4, 6}, {.deleter = [&](void* data) { deleted.push_back(data); }});
  std::optional row = whole->select(0, 2);
  whole.reset();
  EXPECT_TRUE(deleted.empty());
  row.reset();
  EXPECT_EQ(deleted, std::vector<void*>{numbers.data()});
}

TEST_F(FromBlob, GivesEachWrappingOfOneAddressItsOwnDeleter) {
  std::string order;
  {
    const tb::Tensor outer = wrap({4}, {.deleter = [&](void*) { order += "outer"; }});
    static_cast<void>(wrap({4}, {.deleter = [&](void*) { order += "inner,"; }}));
  }
  EXPECT_EQ(order, "inner,outer");
}

TEST_F(FromBlob, LetsADeleterUseTheLibrary) {
  std::int64_t size = 0;
  static_cast<void>(wrap({4}, {.deleter = [&](void*) { size = wrap({5}).size(); }}));
  EXPECT_EQ(size, 5);
}

TEST_F(FromBlob, NamesBadInputAndStillRunsTheDeleterOnce) {
  struct Case {
    const char* cause;
    tb::Shape shape;
    tb::BlobOptions options{};
    tb::DType dtype = tb::int32;
  };
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const std::vector<Case> cases{
      {"negative", {2, -1}},
      {"overflow", {most / 2, 4}},
      {"dimensions", tb::Shape(65, 1)},
      {"strides", {2, 3}, {.strides = tb::Strides{1}}},
      {"overflow", {3}, {.strides = tb::Strides{most}}},
      {"overflow", {2}, {.strides = tb::Strides{-most - 1}}},
      {"layout", {2, 3}, {.layout = "NCHW"}},
      {"layout", {2, 3}, {.layout = "NN"}},
      {"layout", {2, 3}, {.layout = "nc"}},
      {"sim:0", {2}, {.device = "sim:0"}},
      {"7 bits", {2}, {}, {tb::DType::Code::floating, 7}},
      {"0 lanes", {2}, {}, {tb::DType::Code::floating, 32, 0}},
  };
  for (Case bad : cases) {
    int calls = 0;
    bad.options.deleter = [&](void*) { ++calls; };
    EXPECT_ERROR(tb::InvalidArgument, bad.cause,
                 tb::from_blob(numbers.data(), bad.shape, bad.dtype, bad.options));
    EXPECT_EQ(calls, 1) << bad.cause;
  }
}

using DeviceBlob = OnDevice;
ON_EVERY_ACCELERATOR(DeviceBlob);

TEST_P(DeviceBlob, InfersTheDeviceAndChecksAStatedOne) {
  const Buffer buffer(device(), Bytes(256));
  const tb::Tensor tensor = tb::from_blob(buffer.data() + 16, {8}, tb::uint8);
  EXPECT_EQ(tensor.device(), device());
  EXPECT_EQ(tensor.memory_kind(), tb::MemoryKind::device);
  EXPECT_EQ(tb::from_blob(buffer.data(), {8}, tb::uint8, {.device = device()}).device(), device());
  for (const char* wrong : {"cpu", "sim:1"}) {
    EXPECT_ERROR(tb::InvalidArgument, device().name(),
                 tb::from_blob(buffer.data(), {8}, tb::uint8, {.device = wrong}));
  }
}

TEST_P(DeviceBlob, RefusesToReachOutsideTheAllocation) {
  const Buffer buffer(device(), Bytes(4 * mebibyte));
  EXPECT_ERROR(tb::InvalidArgument, "", tb::from_blob(buffer.data(), {8, mebibyte}, tb::uint8));
}

TEST_P(DeviceBlob, TellsPinnedMemoryFromOrdinary) {
  const tb_plugin& table = plugin_table(device().type());
  void* pinned = nullptr;
  ASSERT_EQ(table.allocate_pinned(0, 4096, &pinned), TB_OK);
  {
    const tb::Tensor tensor = tb::from_blob(pinned, {4096}, tb::uint8);
    EXPECT_EQ(tensor.memory_kind(), tb::MemoryKind::pinned);
    EXPECT_TRUE(tensor.device().is_host());
  }
  EXPECT_EQ(table.deallocate_pinned(0, pinned), TB_OK);
}

TEST_P(DeviceBlob, RunsTheDeleterOnce) {
  const Buffer buffer(device(), Bytes(256));
  const auto calls = std::make_shared<std::atomic<int>>();
  static_cast<void>(
      tb::from_blob(buffer.data(), {8}, tb::uint8, {.deleter = [calls](void*) { ++*calls; }}));
  ASSERT_TRUE(eventually([&] { return calls.use_count() == 1; }));
  EXPECT_EQ(*calls, 1);
}

TEST_F(Views, SliceForwardsAndBackwards) {
  const tb::Tensor row = wrap({6});
  EXPECT_EQ(values_of(row.slice(0, 1, 6, 2)), (Values{1, 3, 5}));
  EXPECT_EQ(values_of(row.slice(0, 5, -1, -2)), (Values{5, 3, 1}));
  EXPECT_EQ(row.slice(0, 6, 6).size(), 0);
  EXPECT_EQ(values_of(wrap({4, 6}).slice(0, 1, 3).slice(1, 4, 6)), (Values{10, 11, 16, 17}));
}

TEST_F(Views, CarryTheLayout) {
  const tb::Tensor image = wrap({1, 2, 3, 4}, {.layout = "NCHW"});
  EXPECT_EQ(image.permute({0, 2, 3, 1}).layout(), "NHWC");
  EXPECT_EQ(image.select(1, 0).layout(), "NHW");
  EXPECT_EQ(image.slice(3, 0, 2).layout(), "NCHW");
  EXPECT_EQ(image.reshape({24}).layout(), "");
}

TEST_F(Views, PermuteAndSelect) {
  EXPECT_EQ(values_of(wrap({2, 3}).permute({1, 0})), (Values{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(values_of(wrap({2, 3}).select(1, 2)), (Values{2, 5}));
}

TEST_F(Views, ReshapeWhereTheStridesAllowAndNeverCopy) {
  EXPECT_EQ(list(wrap({2, 3, 4}).reshape({-1, 8}).shape()), (tb::Shape{3, 8}));
  const tb::Tensor gapped = wrap({2, 3, 4}).slice(2, 0, 2);
  EXPECT_EQ(values_of(gapped.reshape({6, 1, 2})), values_of(gapped));
  EXPECT_EQ(gapped.reshape({6, 2}).data<std::int32_t>(), numbers.data());
  EXPECT_ERROR(tb::InvalidArgument, "strides", gapped.reshape({12}));
}

TEST_F(Views, ReinterpretAlongTheLastDimension) {
  const tb::Tensor tensor = wrap({4, 6}).slice(1, 0, 4);
  EXPECT_EQ(list(tensor.view(tb::uint8).shape()), (tb::Shape{4, 16}));
  EXPECT_EQ(list(tensor.view(tb::int64).strides()), (tb::Strides{3, 1}));
  EXPECT_EQ(values_of(tensor.view(tb::float4_e2m1fn).view(tb::int32)), values_of(tensor));
  EXPECT_ERROR(tb::InvalidArgument, "", wrap({3}).view(tb::int64));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.permute({1, 0}).view(tb::uint8));
}

TEST_F(Views, RefuseWhatIsOutOfRange) {
  const tb::Tensor tensor = wrap({4, 6});
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.slice(2, 0, 1));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.slice(0, 0, 5));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.slice(0, -1, 2));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.slice(0, 4, 0, -1));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.slice(0, 0, 2, 0));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.select(1, 6));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.permute({0, 0}));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.permute({0}));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.reshape({5, 5}));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.reshape({-1, -1}));
  EXPECT_ERROR(tb::InvalidArgument, "", tensor.reshape({-1, 0}));
}

TEST_F(Views, OfPackedElementsStartOnAByte) {
  const tb::Tensor packed = tb::from_blob(numbers.data(), {7}, tb::float4_e2m1fn);
  EXPECT_EQ(packed.nbytes(), 4);
  EXPECT_EQ(packed.slice(0, 2, 6).data<void>(), reinterpret_cast<char*>(numbers.data()) + 1);
  EXPECT_ERROR(tb::Error, "byte", packed.slice(0, 1, 3).data<void>());
}

TEST(DTypes, HaveDlpacksCodesAndWidths) {
  struct Known {
    const char* name;
    int code;
    int element_bits;
  };
  // clang-format off
  const std::vector<Known> all{
      {"int4", 0, 4}, {"int4_padded", 0, 8}, {"int64", 0, 64}, {"uint16", 1, 16},
      {"float16", 2, 16}, {"float32_x4", 2, 128}, {"bfloat16", 4, 16}, {"complex128", 5, 128},
      {"bool", 6, 8}, {"float8_e3m4", 7, 8}, {"float8_e4m3", 8, 8}, {"float8_e4m3b11fnuz", 9, 8},
      {"float8_e4m3fn", 10, 8}, {"float8_e4m3fnuz", 11, 8}, {"float8_e5m2", 12, 8},
      {"float8_e5m2fnuz", 13, 8}, {"float8_e8m0fnu", 14, 8}, {"float6_e2m3fn", 15, 6},
      {"float6_e3m2fn", 16, 6}, {"float4_e2m1fn", 17, 4}, {"float4_e2m1fn_x2", 17, 8}};
  // clang-format on
  for (const auto& [name, code, element_bits] : all) {
    const tb::DType dtype = tb::DType::parse(name);
    EXPECT_EQ(static_cast<int>(dtype.code), code) << name;
    EXPECT_EQ(dtype.element_bits(), element_bits) << name;
    EXPECT_EQ(dtype.name(), name);
  }
}

TEST(DTypes, RefuseUnknownNames) {
  for (const char* name : {"", "float", "float7", "int256", "int8_padded", "bool_x0", "Float32"}) {
    EXPECT_ERROR(tb::InvalidArgument, name, tb::DType::parse(name));
  }
}

}  // namespace
}  // namespace test

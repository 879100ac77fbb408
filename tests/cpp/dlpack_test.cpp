#include <array>
#include <optional>

#include "support.hpp"

// DLPack 1.x, declared apart from the library's own declarations so that each checks the other.
namespace oracle {

struct Description {
  void* data;
  std::int32_t device_type;
  std::int32_t device_index;
  std::int32_t dimensions;
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t* shape;
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct Legacy {
  Description tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Description tensor;
};

constexpr std::uint64_t read_only = 1;
constexpr std::uint64_t copied = 2;
constexpr std::uint64_t padded = 4;

}  // namespace oracle

namespace test {
namespace {

using Exported = std::unique_ptr<oracle::Versioned, void (*)(oracle::Versioned*)>;

Exported exported(const tb::Tensor& tensor, const tb::DlpackExportOptions& options = {}) {
  auto* managed = reinterpret_cast<oracle::Versioned*>(tb::to_dlpack(tensor, options));
  return {managed, managed->deleter};
}

std::uint8_t* first_element(const oracle::Description& tensor) {
  return static_cast<std::uint8_t*>(tensor.data) + tensor.byte_offset;
}

/// Offers float32 [2, 3] on the host, and counts the calls of its deleter.
struct Producer {
  tb::Tensor take(tb::DlpackImportOptions options = {}) {
    return tb::from_dlpack(reinterpret_cast<DLManagedTensorVersioned*>(&managed),
                           std::move(options));
  }

  template <class Managed>
  static void count(Managed* self) {
    ++*static_cast<int*>(self->context);
  }

  int deleted = 0;
  std::array<float, 8> values{};
  std::array<std::int64_t, 2> shape{2, 3};
  std::array<std::int64_t, 2> strides{1, 2};
  oracle::Versioned managed{
      1,     3, &deleted,
      count, 0, {values.data(), 1, 0, 2, 2, 32, 1, shape.data(), strides.data(), 8}};
};

TEST(DlpackImport, HonoursStridesAndTheByteOffset) {
  Producer producer;
  {
    const tb::Tensor tensor = producer.take();
    EXPECT_EQ(tensor.data<float>(), &producer.values[2]);
    EXPECT_EQ(list(tensor.shape()), (tb::Shape{2, 3}));
    EXPECT_EQ(list(tensor.strides()), (tb::Strides{1, 2}));
    EXPECT_EQ(producer.deleted, 0);
  }
  EXPECT_EQ(producer.deleted, 1);
}

TEST(DlpackImport, TakesLegacyTensorsWithNoStrides) {
  Producer producer;
  oracle::Legacy legacy{producer.managed.tensor, &producer.deleted, Producer::count};
  legacy.tensor.strides = nullptr;
  EXPECT_EQ(list(tb::from_dlpack(reinterpret_cast<DLManagedTensor*>(&legacy)).strides()),
            (tb::Strides{3, 1}));
  EXPECT_EQ(producer.deleted, 1);
}

TEST(DlpackImport, TakesNoDataForNoElementsAndNoDeleter) {
  Producer producer;
  producer.shape[0] = 0;
  producer.managed.tensor.data = nullptr;
  producer.managed.tensor.byte_offset = 0;
  producer.managed.deleter = nullptr;
  EXPECT_EQ(producer.take().size(), 0);
}

TEST(DlpackImport, ReadsTheFlags) {
  Producer producer;
  producer.managed.flags = oracle::read_only | oracle::padded;
  producer.managed.tensor.code = 17;
  producer.managed.tensor.bits = 4;
  const tb::Tensor tensor = producer.take();
  EXPECT_FALSE(tensor.writable());
  EXPECT_EQ(tensor.dtype().name(), "float4_e2m1fn_padded");
  EXPECT_EQ(exported(tensor)->flags, producer.managed.flags);
}

TEST(DlpackImport, RunsTheCallersDeleterInstead) {
  Producer producer;
  int calls = 0;
  producer.take({.deleter = [&] { ++calls; }});
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(producer.deleted, 0);
}

TEST(DlpackImport, ReleasesWhatItRefuses) {
  const std::vector<void (*)(oracle::Versioned&)> faults{
      [](auto& managed) { managed.major = 2; },
      [](auto& managed) { managed.tensor.dimensions = -1; },
      [](auto& managed) { managed.tensor.dimensions = 1'000'000; },
      [](auto& managed) { managed.tensor.shape = nullptr; },
      [](auto& managed) { managed.tensor.shape[0] = -2; },
      [](auto& managed) { managed.tensor.code = 200; },
      [](auto& managed) { managed.tensor.device_type = 99; },
      [](auto& managed) { managed.tensor.data = nullptr, managed.tensor.byte_offset = 0; },
  };
  for (std::size_t index = 0; index < faults.size(); ++index) {
    SCOPED_TRACE(index);
    Producer producer;
    faults[index](producer.managed);
    EXPECT_ERROR(tb::Error, "", producer.take());
    EXPECT_EQ(producer.deleted, 1);
  }
}

TEST(DlpackExport, KeepsTheMemoryUntilTheConsumerIsDone) {
  Producer producer;
  Exported managed = exported(producer.take(), {.copied = true});
  EXPECT_EQ(managed->flags, oracle::copied);
  EXPECT_EQ(producer.deleted, 0);
  managed.reset();
  EXPECT_EQ(producer.deleted, 1);
}

TEST(DlpackExport, ServesLegacyConsumers) {
  Producer producer;
  auto* legacy = reinterpret_cast<oracle::Legacy*>(tb::to_legacy_dlpack(producer.take()));
  EXPECT_EQ(first_element(legacy->tensor), first_element(producer.managed.tensor));
  EXPECT_EQ(list({legacy->tensor.strides, 2}), (tb::Strides{1, 2}));
  legacy->deleter(legacy);
  EXPECT_EQ(producer.deleted, 1);
}

TEST(DlpackExport, RefusesNegativeStrides) {
  EXPECT_ERROR(tb::Error, "negative", exported(tb::empty({4}, tb::int8).slice(0, 3, -1, -1)));
}

using Dlpack = OnDevice;
ON_EVERY_DEVICE(Dlpack);

TEST_P(Dlpack, DescribesAViewAndTakesItBack) {
  const Buffer buffer(device(), Bytes(48));
  Exported managed = exported(buffer.tensor().view(tb::bfloat16).reshape({4, 6}).slice(1, 1, 6, 2));
  const oracle::Description& tensor = managed->tensor;
  EXPECT_EQ(managed->major, 1U);
  EXPECT_EQ(managed->flags, 0U);
  EXPECT_EQ(first_element(tensor), buffer.data() + 2);
  EXPECT_EQ(tensor.device_type, device().is_host() ? 1 : device().type() == "cuda" ? 2 : 12);
  EXPECT_EQ((std::array<int, 4>{tensor.dimensions, tensor.code, tensor.bits, tensor.lanes}),
            (std::array{2, 4, 16, 1}));
  EXPECT_EQ(list({tensor.shape, 2}), (tb::Shape{4, 3}));
  EXPECT_EQ(list({tensor.strides, 2}), (tb::Strides{6, 2}));

  const auto back = tb::from_dlpack(reinterpret_cast<DLManagedTensorVersioned*>(managed.release()));
  EXPECT_EQ(back.device(), device());
  EXPECT_EQ(back.data<void>(), buffer.data() + 2);
}

TEST(DlpackStreams, TheConsumerRunsAfterTheProducerAndTheHostWaitsForNeither) {
  const Buffer buffer("sim:0", Bytes(64));
  const tb::Stream producer = tb::Stream::create("sim:0");
  const tb::Stream consumer = tb::Stream::create("sim:0");
  Exported offered = exported(buffer.tensor());
  Hold hold(producer);
  ASSERT_EQ(SIM(fill)(0, buffer.data(), 7, 64, producer.handle()), TB_OK);
  const tb::Tensor tensor = tb::from_dlpack(
      reinterpret_cast<DLManagedTensorVersioned*>(offered.release()), {.stream = producer});
  const Exported taken = exported(tensor, {.stream = consumer});

  Bytes seen(64);
  ASSERT_EQ(SIM(copy)(0, seen.data(), first_element(taken->tensor), 64, TB_DEVICE_TO_HOST,
                      consumer.handle()),
            TB_OK);
  // Two trips through another stream: an unordered copy would have run by now.
  EXPECT_EQ(buffer.read(), buffer.read());
  hold.release();
  consumer.synchronize();
  EXPECT_TRUE(same_bytes(seen, Bytes(64, 7)));
}

}  // namespace
}  // namespace test

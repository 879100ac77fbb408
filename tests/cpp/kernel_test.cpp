#include <algorithm>
#include <cstring>
#include <future>
#include <numeric>

#include "support.hpp"

namespace test {
namespace {

constexpr const char* source = R"(
typedef struct { tb_u8 slope; tb_u64 offset; } Line;

TB_KERNEL(idle) {}

TB_KERNEL(draw, TB_GLOBAL tb_u8* out, Line line) {
  const tb_u64 index = tb_global_index(1) * tb_global_size(0) + tb_global_index(0);
  out[index] = (tb_u8)(index * line.slope + line.offset);
}

TB_KERNEL(total, TB_GLOBAL tb_i64* sums, TB_GLOBAL const tb_i32* values, tb_i16 factor) {
  TB_SHARED tb_scratch scratch;
  const tb_i64 sum = tb_block_sum_i64(&scratch, values[tb_global_index(0)]);
  if (tb_thread_rank() == 0) sums[tb_block_index(0)] = sum * factor;
}

TB_KERNEL(reverse, TB_GLOBAL tb_u8* bytes) {
  TB_DYNAMIC_SHARED(tb_u8, tile);
  tile[tb_thread_rank()] = bytes[tb_thread_rank()];
  tb_barrier();
  bytes[tb_thread_rank()] = tile[tb_block_threads() - 1 - tb_thread_rank()];
}
)";

struct Line {
  std::uint8_t slope = 3;
  std::uint64_t offset = 5;
};

template <class T>
std::vector<T> values_of(const tb::Tensor& tensor) {
  const Bytes bytes = bytes_of(tensor);
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

tb::Tensor counting(std::int64_t count, tb::Device device) {
  std::vector<std::int32_t> values(static_cast<std::size_t>(count));
  std::iota(values.begin(), values.end(), 0);
  return tb::from_blob(values.data(), {count}, tb::int32).copy_to(device);
}

class Kernels : public OnDevice {
 protected:
  static tb::Kernel kernel(const char* name) { return device().compile(source).kernel(name); }
};
ON_EVERY_DEVICE(Kernels);
ALSO_ON_OPENCL(Kernels);

TEST_P(Kernels, RunEveryThreadWithTheArgumentsAsTheyWereAtTheLaunch) {
  const tb::Tensor out = tb::empty({48}, tb::uint8, device());
  Line line;
  kernel("draw").launch({3, 2}, {4, 2}, {out, tb::Argument::bytes_of(line)});
  line.slope = 0;
  const Bytes drawn = bytes_of(out);
  for (std::size_t index = 0; index < drawn.size(); ++index) EXPECT_EQ(drawn[index], index * 3 + 5);
}

TEST_P(Kernels, ReduceBlocksOfAnySize) {
  const tb::Kernel total = kernel("total");
  for (const std::int64_t block : {1, 31, 33, 100, 256, 1000}) {
    if (block > total.max_threads_per_block()) continue;
    const tb::Tensor sums = tb::empty({50}, tb::int64, device());
    total.launch(50, block, {sums, counting(50 * block, device()), -2});
    const auto seen = values_of<std::int64_t>(sums);
    for (std::int64_t index = 0; index < 50; ++index) {
      ASSERT_EQ(seen.at(static_cast<std::size_t>(index)), -block * (2 * index * block + block - 1));
    }
  }
}

TEST_P(Kernels, GetTheSharedMemoryThatTheLaunchAsksFor) {
  Bytes bytes = random_bytes(200);
  const Buffer buffer(device(), bytes);
  const auto most = static_cast<std::int64_t>(device().properties().max_shared_bytes_per_block);
  kernel("reverse").launch(1, {10, 10, 2}, {buffer.data()}, {.shared_bytes = most});
  std::ranges::reverse(bytes);
  EXPECT_TRUE(same_bytes(buffer.read(), bytes));
}

TEST_P(Kernels, RefuseALaunchBeyondTheLimits) {
  const tb::Kernel idle = kernel("idle");
  const tb::DeviceProperties limits = device().properties();
  const auto shared = static_cast<std::int64_t>(limits.max_shared_bytes_per_block);
  EXPECT_ERROR(tb::InvalidArgument, "grid", idle.launch(-1, 1));
  EXPECT_ERROR(tb::InvalidArgument, "axis 1", idle.launch({1, limits.max_grid[1] + 1LL}, 1));
  EXPECT_ERROR(tb::InvalidArgument, "grid", idle.launch((1LL << 32) + 1, 1));
  EXPECT_ERROR(tb::InvalidArgument, "block", idle.launch(1, 0));
  EXPECT_ERROR(tb::InvalidArgument, "at most", idle.launch(1, {limits.max_threads_per_block, 2}));
  EXPECT_ERROR(tb::InvalidArgument, "shared", idle.launch(1, 1, {}, {.shared_bytes = shared + 1}));
  EXPECT_ERROR(tb::InvalidArgument, "shared", idle.launch(1, 1, {}, {.shared_bytes = -1}));
  idle.launch(0, 1);
  idle.launch(1, idle.max_threads_per_block());
  device().synchronize();
}

TEST_P(Kernels, RefuseArgumentsThatDoNotFit) {
  const tb::Kernel total = kernel("total");
  const tb::Tensor sums = tb::empty({1}, tb::int64, device());
  const tb::Tensor values = counting(4, device());
  const tb::Tensor frozen =
      tb::from_blob(sums.data<const void>(), {1}, tb::int64, {.device = device()});
  const auto launch = [&](std::initializer_list<tb::Argument> all) { total.launch(1, 1, all); };
  EXPECT_ERROR(tb::InvalidArgument, "takes 3", launch({sums, values}));
  EXPECT_ERROR(tb::InvalidArgument, "sim:1", launch({sums, counting(4, "sim:1"), 1}));
  EXPECT_ERROR(tb::InvalidArgument, "points to int64", launch({values, values, 1}));
  EXPECT_ERROR(tb::InvalidArgument, "contiguous", launch({sums, values.slice(0, 0, 4, 2), 1}));
  EXPECT_ERROR(tb::PermissionDenied, "read-only", launch({frozen, values, 1}));
  EXPECT_ERROR(tb::InvalidArgument, "argument 2: 32768", launch({sums, values, 32768}));
  EXPECT_ERROR(tb::InvalidArgument, "1.5", launch({sums, values, 1.5}));
  EXPECT_ERROR(tb::InvalidArgument, "no pointer", launch({sums, values, values}));
  EXPECT_ERROR(tb::InvalidArgument, "a pointer", launch({sums, 0, 1}));
  EXPECT_ERROR(tb::InvalidArgument, "stream is on sim:1",
               total.launch(1, 1, {sums, values, 1}, {.stream = tb::Stream("sim:1")}));
}

TEST_P(Kernels, ReportErrorsWithTheUsersLineNumbers) {
  const char* wrong = "TB_KERNEL(wrong) {\n\n  misspelt();\n}";
  const char* place = device().type() == "cuda" ? "mine.c(3)" : "mine.c:3";
  EXPECT_ERROR(tb::InvalidArgument, place, device().compile(wrong, {.name = "mine.c"}));
  EXPECT_ERROR(tb::NotFound, "absent", kernel("absent"));
}

TEST_P(Kernels, FillSetsEveryByteOfAViewAndNoOther) {
  Bytes bytes = random_bytes(100);
  const Buffer buffer(device(), bytes);
  tb::fill_bytes(buffer.tensor().slice(0, 3, 90), 7);
  std::fill(bytes.begin() + 3, bytes.begin() + 90, 7);
  EXPECT_TRUE(same_bytes(buffer.read(), bytes));
  EXPECT_ERROR(tb::InvalidArgument, "contiguous",
               tb::fill_bytes(buffer.tensor().slice(0, 0, 9, 2), 1));
}

TEST(Modules, OutliveTheirQueuedKernels) {
  const tb::Stream stream = tb::Stream::create("sim:0");
  const tb::Tensor out = tb::empty({4}, tb::uint8, "sim:0");
  Hold hold(stream);
  tb::device("sim:0").compile(source).kernel("draw").launch(
      1, 4, {out, tb::Argument::bytes_of(Line{})}, {.stream = stream});
  hold.release();
  stream.synchronize();
  EXPECT_EQ(bytes_of(out), (Bytes{5, 8, 11, 14}));
}

TEST(Devices, OfSeveralTypesWorkAtOnceAndEachThreadHasItsOwnCurrentOne) {
  const auto work = [](const char* name) {
    tb::device(name).make_current();
    for (int round = 0; round < 10; ++round) {
      const tb::Device device(tb::device(name).type());
      EXPECT_EQ(device.name(), name);
      const tb::Tensor sums = tb::empty({1}, tb::int64, device);
      device.compile(source).kernel("total").launch(1, 70, {sums, counting(70, device), round});
      EXPECT_EQ(values_of<std::int64_t>(sums).at(0), 35 * 69 * round);
    }
  };
  std::vector<std::future<void>> threads;
  for (const char* name : {"cpu", "sim:0", "sim:1", "cpu", "sim:0", "sim:1"}) {
    threads.push_back(std::async(std::launch::async, work, name));
  }
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(tb::device("sim").name(), "sim:0");
}

}  // namespace
}  // namespace test

#include <unistd.h>

#include <array>
#include <cstddef>
#include <future>
#include <optional>

#include "support.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

std::string line_about(const std::string& report, const std::string& plugin) {
  const std::size_t start = report.find('\n' + plugin + ": ");
  if (start == std::string::npos) return "no line about " + plugin;
  return report.substr(start + 1, report.find('\n', start + 1) - start - 1);
}

bool has(const std::string& text, const std::string& words) {
  return text.find(words) != std::string::npos;
}

TEST(Plugins, BrokenOnesAreReportedAndTheRestStillWork) {
  const TemporaryFolder folder;
  folder.write("text.so", "not a library");
  folder.write("absent.missing", "install its toolkit\n");
  const std::string report = run_peer(
      {"plugins"}, {"TENSORBUS_PLUGIN_PATH=" BROKEN_PLUGIN_DIR ":" + folder.path().string()});
  EXPECT_PRED2(has, line_about(report, "no_entry"), "tb_plugin_entry");
  EXPECT_PRED2(has, line_about(report, "no_table"), "no table");
  EXPECT_PRED2(has, line_about(report, "later_abi"), "99.0");
  EXPECT_PRED2(has, line_about(report, "empty_table"), "last_error");
  EXPECT_PRED2(has, line_about(report, "text"), "does not load");
  EXPECT_PRED2(has, line_about(report, "absent"), "install its toolkit");
  EXPECT_PRED2(has, line_about(report, "sim"), "sim:1=");
}

TEST(Plugins, HostWorkLoadsNoDriver) {
  const std::string maps = run_peer({"maps"});
  EXPECT_TRUE(has(maps, "libtensorbus"));
  EXPECT_FALSE(has(maps, "libcuda"));
}

TEST(Devices, BadNamesAreRefused) {
  EXPECT_ERROR(tb::InvalidArgument, "tpu", tb::device("tpu:0"));
  EXPECT_ERROR(tb::NotFound, "sim:2", tb::device("sim:2"));
  for (const char* name : {"", "sim:", "sim:-1", "sim:0x", "cpu:1"}) {
    EXPECT_ERROR(tb::InvalidArgument, name, tb::device(name));
  }
}

TEST(Devices, KeepTheirUuidsWhenRenumbered) {
  const auto seen_with = [](const std::string& order) {
    return line_about(run_peer({"plugins"}, {"TENSORBUS_SIM_DEVICES=" + order}), "sim");
  };
  const std::string first = tb::device("sim:0").properties().uuid;
  const std::string second = tb::device("sim:1").properties().uuid;
  EXPECT_NE(first, second);
  EXPECT_EQ(seen_with("1,0"), "sim:  sim:0=" + second + " sim:1=" + first);
  EXPECT_EQ(seen_with("1"), "sim:  sim:0=" + second);
  EXPECT_PRED2(has, seen_with("5"), "TENSORBUS_SIM_DEVICES");
}

using Allocation = OnDevice;
ON_EVERY_DEVICE(Allocation);
ALSO_ON_OPENCL(Allocation);

TEST_P(Allocation, BeyondFreeMemoryFailsAndLeavesTheDeviceUsable) {
  EXPECT_ERROR(tb::OutOfMemory, "", tb::empty({std::int64_t{1} << 44}, tb::uint8, device()));
  EXPECT_EQ(tb::empty({16}, tb::uint8, device()).device(), device());
}

/// Calls a plugin's table directly.
class Table : public OnDevice {
 protected:
  static const tb_plugin& table() { return plugin_table(device().type()); }
};
ON_EVERY_ACCELERATOR(Table);

#define ASSERT_OK(call) ASSERT_EQ(table().call, TB_OK) << table().last_error()

TEST_P(Table, SharedMemoryOutlivesItsDescriptorAndShowsInEveryMapping) {
  tb_device_properties properties{.size = sizeof properties};
  ASSERT_OK(describe(0, &properties));
  const std::uint64_t bytes = properties.shared_granularity;
  std::int32_t descriptor = -1;
  void* base = nullptr;
  ASSERT_OK(create_shared(0, bytes, &descriptor));
  ASSERT_OK(reserve(0, 2 * bytes, &base));
  void* second = static_cast<char*>(base) + bytes;
  ASSERT_OK(map(0, base, bytes, descriptor, TB_ACCESS_WRITE));
  ASSERT_OK(map(0, second, bytes, descriptor, TB_ACCESS_READ));
  ::close(descriptor);

  Bytes seen(2 * bytes);
  ASSERT_OK(fill(0, base, 9, bytes, nullptr));
  ASSERT_OK(copy(0, seen.data(), base, seen.size(), TB_DEVICE_TO_HOST, nullptr));
  ASSERT_OK(synchronize_stream(0, nullptr));
  EXPECT_TRUE(same_bytes(seen, Bytes(seen.size(), 9)));

  tb_pointer_info info{.size = sizeof info};
  ASSERT_OK(query_pointer(second, &info));
  EXPECT_EQ(info.base, base);
  EXPECT_EQ(info.bytes, 2 * bytes);
  ASSERT_OK(unmap(0, base, bytes));
  ASSERT_OK(unmap(0, second, bytes));
  ASSERT_OK(unreserve(0, base, 2 * bytes));
}

TEST(SimDeathTest, TheHostFaultsOnDeviceMemoryEvenAfterAKernel) {
  const tb::Tensor tensor = tb::empty({4, 4}, tb::uint8, "sim:0");
  tb::copy(tb::empty({4, 4}, tb::uint8, "sim:0"), tensor.permute({1, 0}));
  const volatile std::uint8_t* address = tensor.data<std::uint8_t>();
  EXPECT_DEATH(::_exit(*address * 0), "");
}

[[noreturn]] void free_under_queued_work() {
  void* block = SIM(allocate)(0, 64);
  Hold hold(tb::Stream("sim:0"));
  SIM(fill)(0, block, 1, 64, nullptr);
  SIM(free)(0, block);
  hold.release();
  SIM(synchronize)(0);
  ::_exit(SIM(synchronize)(1) == TB_OK ? SIM(synchronize)(0) : 0);
}

TEST(SimDeathTest, FreeingUnderQueuedWorkIsAStickyErrorOfThatDevice) {
  EXPECT_EXIT(free_under_queued_work(), testing::ExitedWithCode(TB_DEVICE_ERROR), "");
}

/// A buffer of zeros on sim:0, which a held stream will fill with sevens.
class Ordering : public testing::Test {
 protected:
  Ordering() { EXPECT_EQ(SIM(fill)(0, buffer.data(), 7, 64, stream.handle()), TB_OK); }

  void expect_to_wait(const std::function<tb::Tensor()>& read) {
    auto result = std::async(std::launch::async, read);
    EXPECT_EQ(result.wait_for(50ms), std::future_status::timeout);
    hold.release();
    EXPECT_TRUE(same_bytes(bytes_of(result.get()), Bytes(64, 7)));
  }

  const Buffer buffer{"sim:0", Bytes(64)};
  const tb::Stream stream = tb::Stream::create("sim:0");
  Hold hold{stream};
};

TEST_F(Ordering, ACopyToTheHostFollowsItsStream) {
  expect_to_wait([&] { return buffer.tensor().copy_to("cpu", stream); });
}

TEST_F(Ordering, AStridedCopyFollowsItsStream) {
  expect_to_wait([&] { return buffer.tensor().slice(0, 63, -1, -1).copy_to("sim:0", stream); });
}

TEST_F(Ordering, ACopyToAnotherDeviceFollowsItsStream) {
  expect_to_wait([&] { return buffer.tensor().copy_to("sim:1", stream); });
}

TEST_F(Ordering, ACopyDoesNotWaitForOtherStreams) {
  const tb::Tensor copied = buffer.tensor().copy_to("cpu", tb::Stream::create("sim:0"));
  EXPECT_TRUE(same_bytes(bytes_of(copied), Bytes(64)));
  hold.release();
  stream.synchronize();
}

TEST_F(Ordering, PublishingWaitsForEveryStream) {
  const PrivateBus bus;
  expect_to_wait([&] {
    bus.publish("name", {{"w", buffer.tensor()}});
    return bus.open("name")["w"];
  });
}

TEST_F(Ordering, ACommitWaitsForTheWorkThatFillsTheDraft) {
  const PrivateBus bus;
  tb::Draft draft = bus.create("name", {{"w", {{64}, tb::uint8}}}, {.device = "sim:0"});
  SIM(fill)(0, draft["w"].data<void>(), 7, 64, stream.handle());
  expect_to_wait([&] {
    draft.commit();
    return bus.open("name")["w"];
  });
}

TEST_F(Ordering, MemoryStaysMappedUnderQueuedWork) {
  std::optional tensor = tb::empty({64}, tb::uint8, "sim:0");
  void* address = tensor->data<void>();
  const auto mapped = [&] {
    tb_pointer_info info{.size = sizeof info};
    plugin_table("sim").query_pointer(address, &info);
    return info.kind == TB_MEMORY_DEVICE;
  };
  SIM(fill)(0, address, 1, 64, stream.handle());
  tensor.reset();
  EXPECT_TRUE(same_bytes(buffer.read(), Bytes(64)));
  EXPECT_TRUE(mapped());
  hold.release();
  EXPECT_EQ(SIM(synchronize)(0), TB_OK);
  EXPECT_TRUE(eventually([&] { return !mapped(); }));
}

TEST(InjectedFailures, BecomeTheMatchingErrorAndLeakNoMapping) {
  ASSERT_TRUE(eventually([] { return SIM(mapped_bytes)(0) == 0; }));
  for (const char* entry : {"reserve", "map"}) {
    SIM(fail)(entry, 0, TB_OUT_OF_MEMORY);
    EXPECT_ERROR(tb::OutOfMemory, entry, tb::empty({64}, tb::uint8, "sim:0"));
  }
  SIM(fail)("create_shared", 0, TB_UNSUPPORTED);
  EXPECT_ERROR(tb::Unsupported, "create_shared", tb::empty({64}, tb::uint8, "sim:0"));
  SIM(fail)("create_stream", 1, TB_DEVICE_ERROR);
  EXPECT_NO_THROW(static_cast<void>(tb::Stream::create("sim:0")));
  EXPECT_ERROR(tb::DeviceError, "sim:0", tb::Stream::create("sim:0"));
  EXPECT_EQ(SIM(mapped_bytes)(0), 0U);
}

TEST(InjectedFailures, AShortageThatPendingReleasesMayEndIsRetried) {
  SIM(fail)("create_shared", 0, TB_OUT_OF_MEMORY);
  EXPECT_EQ(tb::empty({64}, tb::uint8, "sim:0").size(), 64);
}

TEST(InjectedFailures, InTheMiddleOfACopyLeaveTheNextOneRight) {
  const Bytes input = random_bytes(65 * mebibyte);
  const Buffer source("cpu", input);
  const tb::Tensor destination = tb::empty({std::ssize(input)}, tb::uint8, "sim:0");
  SIM(fail)("copy", 1, TB_DEVICE_ERROR);
  EXPECT_ERROR(tb::DeviceError, "injected", tb::copy(destination, source.tensor()));
  SIM(fail)("copy", 0, TB_OK);
  tb::copy(destination, source.tensor());
  EXPECT_TRUE(same_bytes(bytes_of(destination), input));
}

TEST(InjectedFailures, InAPublishLeaveTheLastVersionWhole) {
  const PrivateBus bus;
  const Bytes first = random_bytes(4096);
  const auto publish = [&](const Bytes& bytes) {
    return bus.publish("name", {{"w", Buffer("cpu", bytes).tensor()}}, {.device = "sim:0"});
  };
  publish(first);
  for (const char* entry : {"create_shared", "map", "copy"}) {
    SIM(fail)(entry, 0, TB_DEVICE_ERROR);
    EXPECT_ERROR(tb::DeviceError, entry, publish(Bytes(4096)));
    EXPECT_TRUE(same_bytes(bytes_of(bus.open("name")["w"]), first));
  }
}

}  // namespace
}  // namespace test

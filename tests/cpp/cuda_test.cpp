// Memory, contexts and captures that a user makes through the driver, behind the library's back.
#include <cuda.h>
#include <dlfcn.h>

#include <cstring>
#include <future>

#include "support.hpp"

// The name passes through two macros, so that it is quoted with the version that cuda.h gives it.
#define QUOTE(name) #name
#define CUDA(function, ...)                                                                   \
  succeed(reinterpret_cast<decltype(&function)>(driver_symbol(QUOTE(function)))(__VA_ARGS__), \
          #function)

namespace test {
namespace {

constexpr std::size_t granule = 2 * mebibyte;

void* driver_symbol(const char* name) { return ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), name); }

void succeed(CUresult result, const std::string& call) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(call + " gave " + std::to_string(result));
}

tb::Tensor wrap(CUdeviceptr address, std::size_t bytes) {
  return tb::from_blob(reinterpret_cast<void*>(address), {static_cast<std::int64_t>(bytes)},
                       tb::uint8);
}

/// Two granules of virtual memory, each with its own handle, side by side.
class TwoHandles {
 public:
  TwoHandles(CUmemAllocationHandleType type, const Bytes& contents) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = type;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUDA(cuMemAddressReserve, &base_, 2 * granule, 0, 0, 0);
    for (const CUdeviceptr address : {base_, base_ + granule}) {
      CUmemGenericAllocationHandle handle = 0;
      CUDA(cuMemCreate, &handle, granule, &properties, 0);
      CUDA(cuMemMap, address, granule, 0, handle, 0);
      CUDA(cuMemRelease, handle);
    }
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUDA(cuMemSetAccess, base_, 2 * granule, &access, 1);
    write(contents);
  }
  TwoHandles(const TwoHandles&) = delete;
  TwoHandles& operator=(const TwoHandles&) = delete;
  ~TwoHandles() {
    CUDA(cuMemUnmap, base_, granule);
    CUDA(cuMemUnmap, base_ + granule, granule);
    CUDA(cuMemAddressFree, base_, 2 * granule);
  }

  void write(const Bytes& contents) const {
    CUDA(cuMemcpyHtoD, base_, contents.data(), contents.size());
    CUDA(cuStreamSynchronize, nullptr);
  }

  /// 1000 bytes on each side of the seam.
  [[nodiscard]] tb::Tensor across() const { return wrap(base_ + granule - 1000, 2000); }

 private:
  CUdeviceptr base_ = 0;
};

class Cuda : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
    CUcontext context = nullptr;
    CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxSetCurrent, context);
  }

  void expect_unshareable(const tb::Tensor& tensor, const char* reason) const {
    EXPECT_ERROR(tb::Unsupported, reason, bus.publish("name", {{"w", tensor}}, {.copy = false}));
  }

  const PrivateBus bus;
};

TEST_F(Cuda, ManagedMemoryIsRecognisedCopiedAndNotShared) {
  CUdeviceptr managed = 0;
  CUDA(cuMemAllocManaged, &managed, 4096, CU_MEM_ATTACH_GLOBAL);
  const Bytes bytes = random_bytes(4096);
  std::ranges::copy(bytes, reinterpret_cast<std::uint8_t*>(managed));
  const tb::Tensor tensor = wrap(managed, 4096);
  EXPECT_EQ(tensor.memory_kind(), tb::MemoryKind::managed);
  EXPECT_EQ(tensor.device().name(), "cuda:0");
  // It is exported as its GPU's memory, and DLPack's own type for it is understood too.
  EXPECT_EQ(tb::dlpack_device(tensor).type, 2);
  EXPECT_EQ(tb::device_from_dlpack({13, 0}), tensor.device());
  EXPECT_TRUE(same_bytes(bytes_of(tensor.copy_to("cpu")), bytes));
  expect_unshareable(tensor, "managed");
  CUDA(cuMemFree, managed);
}

TEST_F(Cuda, RegisteredHostMemoryIsPinned) {
  Bytes bytes(mebibyte);
  const auto kind = [&] { return tb::from_blob(&bytes[5000], {8}, tb::uint8).memory_kind(); };
  EXPECT_EQ(kind(), tb::MemoryKind::host);
  CUDA(cuMemHostRegister, bytes.data(), bytes.size(), 0);
  EXPECT_EQ(kind(), tb::MemoryKind::pinned);
  CUDA(cuMemHostUnregister, bytes.data());
}

TEST_F(Cuda, VirtualMemoryAcrossTwoHandlesIsSharedLive) {
  const TwoHandles memory(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, Bytes(2 * granule));
  bus.publish("name", {{"w", memory.across()}}, {.copy = false});
  const Bytes later = random_bytes(2 * granule);
  memory.write(later);
  EXPECT_TRUE(
      same_bytes(bus.read_elsewhere("name"), {&later[granule - 1000], &later[granule + 1000]}));
  bus.remove("name");
}

TEST_F(Cuda, VirtualMemoryWithNoDescriptorTypeIsRefused) {
  const TwoHandles memory(CU_MEM_HANDLE_TYPE_NONE, Bytes(2 * granule));
  expect_unshareable(memory.across(), "POSIX_FILE_DESCRIPTOR");
}

TEST_F(Cuda, StreamOrderedMemoryIsRefused) {
  CUdeviceptr pooled = 0;
  CUDA(cuMemAllocAsync, &pooled, 4096, nullptr);
  CUDA(cuStreamSynchronize, nullptr);
  expect_unshareable(wrap(pooled, 4096), "cudaMallocAsync");
  CUDA(cuMemFreeAsync, pooled, nullptr);
}

TEST_F(Cuda, AThreadWithNoContextWorksAndIsLeftWithNone) {
  const Bytes bytes = random_bytes(4096);
  const Buffer buffer("cuda:0", bytes);
  std::async(std::launch::async, [&] {
    EXPECT_EQ(buffer.tensor().device().name(), "cuda:0");
    EXPECT_TRUE(same_bytes(bytes_of(buffer.tensor().copy_to("cuda:0")), bytes));
    CUcontext context = nullptr;
    CUDA(cuCtxGetCurrent, &context);
    EXPECT_EQ(context, nullptr);
  }).get();
}

template <class T>
T first_of(const tb::Tensor& tensor) {
  T value{};
  std::memcpy(&value, bytes_of(tensor).data(), sizeof value);
  return value;
}

tb::Tensor zero(tb::DType dtype) {
  const tb::Tensor tensor = tb::empty({1}, dtype, "cuda:0");
  tb::fill_bytes(tensor, 0);
  tensor.device().synchronize();
  return tensor;
}

tb::Kernel kernel(const char* name, const std::vector<std::string>& options = {"-DSTEP=1"}) {
  constexpr const char* source = R"(
    TB_KERNEL(norm, tb_i32* __restrict__ total, tb_i32 factor) {
      tb_atomic_add(total, STEP * factor);
    }
    TB_KERNEL(touch_last, tb_i32* total, tb_i32 bytes) {
      TB_SHARED volatile tb_u8 fixed[1024];
      TB_DYNAMIC_SHARED(volatile tb_u8, tile);
      fixed[bytes % 1024] = 1;
      tile[bytes - 1] = 2;
      tb_atomic_add(total, fixed[bytes % 1024] + tile[bytes - 1]);
    }
    extern "C" __global__ void __launch_bounds__(128) plain(double* out, int a, double b) {
      *out = a + b;
    })";
  return tb::device("cuda:0").compile(source, {.options = options}).kernel(name);
}

TEST_F(Cuda, OptionsReachTheCompiler) {
  const tb::Tensor total = zero(tb::int32);
  kernel("norm", {"-DSTEP=7", "-std=c++20", "--use_fast_math"}).launch(2, 3, {total, 10});
  EXPECT_EQ(first_of<std::int32_t>(total), 420);
  EXPECT_ERROR(tb::InvalidArgument, "no-such-option", kernel("norm", {"--no-such-option"}));
}

TEST_F(Cuda, AKernelInTheVendorsLanguageRunsWithItsSizesChecked) {
  const tb::Kernel plain = kernel("plain");
  const tb::Tensor out = zero(tb::float64);
  plain.launch(1, 1, {out, 2, 0.5});
  EXPECT_EQ(first_of<double>(out), 2.5);
  EXPECT_EQ(plain.max_threads_per_block(), 128);
  if (driver_symbol("cuFuncGetParamInfo") == nullptr) GTEST_SKIP() << "the driver has no sizes";
  EXPECT_ERROR(tb::InvalidArgument, "takes 3", plain.launch(1, 1, {out, 2}));
  EXPECT_ERROR(tb::InvalidArgument, "4 bytes", plain.launch(1, 1, {out, 2, 0.5F}));
}

TEST_F(Cuda, ThreadsLaunchOneKernelWithAnyAmountOfSharedMemory) {
  const tb::Kernel touch = kernel("touch_last");
  const tb::Tensor total = zero(tb::int32);
  int most = 0;
  CUDA(cuDeviceGetAttribute, &most, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0);
  const auto launch = [&](int bytes) {
    touch.launch(1, 1, {total, bytes}, {.shared_bytes = bytes});
  };
  std::vector<std::future<void>> threads;
  for (const int bytes : {most - 1024, 16, 47 * 1024 + 16, most / 2}) {
    threads.push_back(std::async(std::launch::async, [&, bytes] {
      for (int round = 0; round < 50; ++round) launch(bytes);
    }));
  }
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(first_of<std::int32_t>(total), 4 * 50 * 3);
  EXPECT_ERROR(tb::InvalidArgument, "declares 1024", launch(most - 1023));
}

TEST_F(Cuda, LaunchesAreCapturedInAGraph) {
  const tb::Kernel add = kernel("norm");
  const tb::Kernel touch = kernel("touch_last");
  const tb::Tensor total = zero(tb::int32);
  const tb::Stream stream = tb::Stream::create("cuda:0");
  auto* const handle = static_cast<CUstream>(stream.handle());
  CUgraph graph = nullptr;
  CUDA(cuStreamBeginCapture, handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_NO_THROW(add.launch(1, 1, {total, 100}, {.stream = stream}));
  EXPECT_NO_THROW(touch.launch(1, 1, {total, 60000}, {.shared_bytes = 60000, .stream = stream}));
  CUDA(cuStreamEndCapture, handle, &graph);
  EXPECT_EQ(first_of<std::int32_t>(total), 0);

  CUgraphExec replay = nullptr;
  CUDA(cuGraphInstantiateWithFlags, &replay, graph, 0);
  for (int round = 0; round < 3; ++round) CUDA(cuGraphLaunch, replay, handle);
  stream.synchronize();
  EXPECT_EQ(first_of<std::int32_t>(total), 309);
  CUDA(cuGraphExecDestroy, replay);
  CUDA(cuGraphDestroy, graph);
}

TEST_F(Cuda, AReplayedStepTakesItsValuesFromMemoryAndWaitsForRoom) {
  constexpr std::int32_t steps = 500;
  const PrivateBus bus;
  const auto writer = bus.token_writer("t", {.max_batch = 1, .capacity = 512});
  const auto reader = bus.token_reader("t");
  const tb::Kernel add = kernel("norm");
  const tb::Tensor token = zero(tb::int32).reshape({1});
  const tb::Stream stream = tb::Stream::create("cuda:0");
  auto* const handle = static_cast<CUstream>(stream.handle());
  CUgraph graph = nullptr;
  CUDA(cuStreamBeginCapture, handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_NO_THROW(add.launch(1, 1, {token, 1}, {.stream = stream}));
  EXPECT_ERROR(tb::InvalidArgument, "freeze",
               writer.send(token, {}, {.stop = true, .stream = stream}));
  EXPECT_NO_THROW(writer.send(token, {}, {.request_ids = token, .stream = stream}));
  CUDA(cuStreamEndCapture, handle, &graph);

  auto reading = std::async(std::launch::async, [&] {
    for (std::int32_t index = 0; index < steps; ++index) {
      const tb::Step step = reader.receive(std::chrono::seconds(20));
      ASSERT_EQ(step.sequence(), index);
      ASSERT_EQ(step.tokens(0)[0], index + 1);
      ASSERT_EQ(step.request_ids().value()[0], index + 1);
    }
  });
  CUgraphExec replay = nullptr;
  CUDA(cuGraphInstantiateWithFlags, &replay, graph, 0);
  for (int round = 0; round < steps; ++round) CUDA(cuGraphLaunch, replay, handle);
  writer.close();
  reading.get();
  CUDA(cuGraphExecDestroy, replay);
  CUDA(cuGraphDestroy, graph);
}

TEST(NoGpu, TheReasonIsGivenInPlainWords) {
  const std::string reason = why_no_gpu();
  if (reason.empty()) GTEST_SKIP() << "there is a GPU";
  EXPECT_NE(reason.find("driver"), std::string::npos) << reason;
}

}  // namespace
}  // namespace test

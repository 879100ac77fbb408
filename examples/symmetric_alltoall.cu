// An all-to-all inside a kernel, into the program's own GPU buffers: one from cudaMalloc, and one
// of virtual memory. The ranks are processes, which MPI only starts and hands an id, or threads.
//
//   mpirun -np 4 tensorbus_example_symmetric_alltoall_cuda [ELEMENTS FOR EACH RANK]
//   tensorbus_example_symmetric_alltoall_cuda --threads 4 [ELEMENTS FOR EACH RANK]

#include <cuda.h>
#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <future>
#include <iostream>
#include <stdexcept>
#include <string>
#include <tensorbus/device/group.cuh>
#include <tensorbus/tensorbus.hpp>
#include <vector>

namespace tb = tensorbus;

namespace {

__global__ void exchange(tb::gpu::Team team, int* destination, const int* source, int count) {
  __shared__ tb::gpu::Context context;
  context.create(team);
  tb::gpu::all_to_all(context, destination, source, count);
  context.destroy();
}

void check(int status, const std::string& call) {
  if (status != 0) throw std::runtime_error(call + " gave error " + std::to_string(status));
}

template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), name);
  return reinterpret_cast<Function*>(function);
}

#define RUNTIME(function, ...) check(function(__VA_ARGS__), #function)
#define DRIVER(function, ...) \
  check(driver_function<decltype(function)>(#function)(__VA_ARGS__), #function)

bool has(CUdevice_attribute attribute, tb::Device device) {
  int value = 0;
  DRIVER(cuDeviceGetAttribute, &value, attribute, device.index());
  return value != 0;
}

tb::Tensor from_cuda_malloc(std::int64_t length) {
  void* memory = nullptr;
  RUNTIME(cudaMalloc, &memory, length * sizeof(int));
  return tb::from_blob(memory, {length}, tb::int32, {.deleter = cudaFree});
}

tb::Tensor from_virtual_memory(std::int64_t length, tb::Device device) {
  CUmemAllocationProp wanted{};
  wanted.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  wanted.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.index()};
  // Without this, no other process could map it.
  wanted.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  wanted.allocFlags.gpuDirectRDMACapable =
      has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device);
  std::size_t unit = 0;
  DRIVER(cuMemGetAllocationGranularity, &unit, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  const std::size_t bytes = (length * sizeof(int) + unit - 1) / unit * unit;

  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  const CUmemAccessDesc access{wanted.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  DRIVER(cuMemCreate, &handle, bytes, &wanted, 0);
  DRIVER(cuMemAddressReserve, &address, bytes, 0, 0, 0);
  DRIVER(cuMemMap, address, bytes, 0, handle, 0);
  DRIVER(cuMemSetAccess, address, bytes, &access, 1);
  const auto release = [=](void*) {
    DRIVER(cuMemUnmap, address, bytes);
    DRIVER(cuMemAddressFree, address, bytes);
    DRIVER(cuMemRelease, handle);
  };
  return tb::from_blob(reinterpret_cast<void*>(address), {length}, tb::int32, {.deleter = release});
}

/// No two elements of a job are alike, so one that lands in the wrong place shows.
int element(int ranks, int from, int to, int index) { return (index * ranks + from) * ranks + to; }

struct Rank {
  tb::Group team;
  tb::Stream stream;
  tb::gpu::Team handle;
  tb::Tensor source;
  int count;

  void fill_source() const {
    std::vector<int> values(source.size());
    for (int at = 0; at < source.size(); ++at) {
      values[at] = element(team.size(), team.rank(), at / count, at % count);
    }
    tb::copy(source, tb::from_blob(values.data(), {source.size()}, tb::int32), {.stream = stream});
  }

  int count_wrong(const tb::Tensor& buffer) const {
    const tb::Tensor received = buffer.copy_to("cpu", stream);
    int wrong = 0;
    for (int at = 0; at < received.size(); ++at) {
      const int expected = element(team.size(), at / count, team.rank(), at % count);
      if (received.data<const int>()[at] != expected) ++wrong;
    }
    return wrong;
  }

  bool receive_into(const tb::Tensor& buffer, const std::string& kind) const {
    const tb::Tensor destination = team.register_buffer(buffer);
    tb::fill_bytes(destination, 0xff, stream);
    // Threads share the GPU, and loading a kernel or allocating can wait for all its work. So no
    // rank's kernel starts to wait for the others until they have done all that.
    stream.synchronize();
    team.barrier();
    exchange<<<1, 256, 0, static_cast<cudaStream_t>(stream.handle())>>>(
        handle, destination.data<int>(), source.data<const int>(), count);
    check(cudaGetLastError(), "the launch");
    stream.synchronize();
    team.check();

    const int wrong = count_wrong(buffer);
    std::cout << "rank " + std::to_string(team.rank()) + " received " +
                     std::to_string(buffer.size()) + " elements in " + kind + ", " +
                     std::to_string(wrong) + " of them wrong\n";
    team.unregister_buffer(destination);
    return wrong == 0;
  }
};

tb::Device choose_device(int rank) {
  int devices = 0;
  RUNTIME(cudaGetDeviceCount, &devices);
  RUNTIME(cudaSetDevice, rank % devices);
  // This loads the kernel, which its first launch would otherwise do.
  cudaFuncAttributes attributes{};
  RUNTIME(cudaFuncGetAttributes, &attributes, exchange);
  return "cuda:" + std::to_string(rank % devices);
}

bool run_rank(const tb::UniqueId& id, int number, int size, int count) {
  const tb::Device device = choose_device(number);
  const tb::Group world = tb::Bus().join(id, number, size);
  const std::int64_t length = std::int64_t{size} * count;
  const tb::Tensor source = world.empty({length}, tb::int32, {.device = device});
  const tb::Group team = world.split_strided(0, 1, size).value();
  const tb::gpu::Team handle = team.kernel_handle(device, {.wait_limit = std::chrono::seconds(10)});
  const Rank rank{team, tb::Stream::create(device), handle, source, count};
  rank.fill_source();

  bool right = rank.receive_into(from_cuda_malloc(length), "cudaMalloc memory");
  if (has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device)) {
    right &= rank.receive_into(from_virtual_memory(length, device), "virtual memory");
  } else {
    std::cout << device.name() + " has no virtual memory, so that is skipped\n";
  }
  world.free(source);
  return right;
}

bool run_threads(int size, int count) {
  // By default streams share 8 queues, where a rank's work could be stuck behind another's kernel.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  const tb::UniqueId id = tb::unique_id();
  std::vector<std::future<bool>> ranks;
  for (int rank = 0; rank < size; ++rank) {
    ranks.push_back(std::async(std::launch::async, run_rank, id, rank, size, count));
  }
  return std::count_if(ranks.begin(), ranks.end(), [](auto& rank) { return rank.get(); }) == size;
}

bool run_under_mpi(int count) {
  int rank = 0;
  int size = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  tb::UniqueId id = rank == 0 ? tb::unique_id() : tb::UniqueId{};
  MPI_Bcast(id.bytes.data(), sizeof id.bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
  const bool right = run_rank(id, rank, size, count);
  MPI_Finalize();
  return right;
}

int number_in(const std::string& word, int most) {
  const bool is_number = word.find_first_not_of("0123456789") == word.npos && word.size() < 9;
  const int number = is_number && !word.empty() ? std::stoi(word) : 0;
  if (number >= 1 && number <= most) return number;
  throw std::invalid_argument('"' + word + "\" is not a number from 1 to " + std::to_string(most));
}

}  // namespace

int main(int argc, char** argv) try {
  const bool has_threads = argc > 2 && std::string(argv[1]) == "--threads";
  const int count_at = has_threads ? 3 : 1;
  const int count = argc > count_at ? number_in(argv[count_at], 500'000) : 256;
  return (has_threads ? run_threads(number_in(argv[2], 64), count) : run_under_mpi(count)) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

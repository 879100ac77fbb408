#include "opencl/kernels.hpp"

#include <algorithm>
#include <mutex>

#include "common/system.hpp"
#include "opencl/devices.hpp"
#include "opencl/image.hpp"
#include "opencl/streams.hpp"

namespace tensorbus::plugin::opencl {
namespace {

constexpr std::size_t shared_alignment = 16;

class Kernel {
 public:
  Kernel(Owned<cl_kernel> handle, const Device& device, std::vector<tb_parameter> parameters)
      : handle_(std::move(handle)), all_(std::move(parameters)) {
    // The library needs a pointer that is not null, even to no parameters.
    passed_.reserve(all_.size() + 1);
    std::ranges::copy_if(all_, std::back_inserter(passed_),
                         [](const tb_parameter& each) { return each.kind != local_parameter; });
    if (all_.size() > passed_.size() + 1) {
      throw Failure(TB_UNSUPPORTED, "a launch can give memory to only one __local parameter");
    }
    most_threads_ = limit<std::size_t>(device, CL_KERNEL_WORK_GROUP_SIZE);
    // Asked now, because it counts the dynamic memory too once that is set. NVIDIA's driver reports
    // a few bytes for a kernel that declares none, and the reserve covers those.
    static_bytes_ = limit<cl_ulong>(device, CL_KERNEL_LOCAL_MEM_SIZE);
    if (static_bytes_ <= shared_alignment) static_bytes_ = 0;
  }

  void describe(tb_kernel_info& info) {
    info.kernel = this;
    info.parameters = passed_.data();
    info.parameter_count = passed_.size();
    info.static_shared_bytes = static_bytes_;
    info.max_threads_per_block = most_threads_;
  }

  void enqueue(cl_command_queue queue, const tb_launch& launch) {
    require(launch.argument_count == passed_.size(), "the number of arguments is wrong");
    std::array<std::size_t, 3> block{};
    std::array<std::size_t, 3> threads{};
    for (std::size_t axis = 0; axis < block.size(); ++axis) {
      block.at(axis) = launch.block[axis];
      threads.at(axis) = block.at(axis) * launch.grid[axis];
    }
    const std::scoped_lock lock(mutex_);
    set_arguments(launch);
    TB_CL(clEnqueueNDRangeKernel, queue, handle_.get(), 3, nullptr, threads.data(), block.data(), 0,
          nullptr, nullptr);
  }

 private:
  template <class Answer>
  [[nodiscard]] Answer limit(const Device& device, cl_kernel_work_group_info question) const {
    return TB_CL_ASK(Answer, clGetKernelWorkGroupInfo, handle_.get(), device.id(), question);
  }

  void set_arguments(const tb_launch& launch) {
    std::size_t next = 0;
    for (cl_uint index = 0; index < all_.size(); ++index) {
      if (all_[index].kind == local_parameter) {
        // OpenCL refuses a size of zero.
        const std::size_t bytes = std::max<std::size_t>(launch.shared_bytes, shared_alignment);
        TB_CL(clSetKernelArg, handle_.get(), index, bytes, nullptr);
        continue;
      }
      const void* value = launch.arguments[next];
      if (all_[index].kind == TB_PARAMETER_VALUE) {
        TB_CL(clSetKernelArg, handle_.get(), index, launch.argument_bytes[next], value);
      } else if (const void* address = *static_cast<void* const*>(value)) {
        TB_CL(clSetKernelArgSVMPointer, handle_.get(), index, address);
      } else {
        // NVIDIA's driver takes a null SVM pointer for an argument that was never set.
        TB_CL(clSetKernelArg, handle_.get(), index, sizeof(cl_mem), nullptr);
      }
      ++next;
    }
  }

  Owned<cl_kernel> handle_;
  std::vector<tb_parameter> all_;
  std::vector<tb_parameter> passed_;
  std::uint64_t most_threads_ = 0;
  std::uint64_t static_bytes_ = 0;
  /// The arguments are part of the cl_kernel, from when they are set until it is queued.
  std::mutex mutex_;
};

struct Module {
  Signatures signatures;
  /// Null if there are no kernels.
  Owned<cl_program> program;
  std::mutex mutex;
  std::map<std::string, Kernel> kernels;
};

Owned<cl_program> load_binary(Device& device, const std::string& binary) {
  cl_device_id id = device.id();
  const std::size_t bytes = binary.size();
  const auto* start = reinterpret_cast<const unsigned char*>(binary.data());
  auto program =
      TB_CL_CREATE(clCreateProgramWithBinary, device.context(), 1U, &id, &bytes, &start, nullptr);
  TB_CL(clBuildProgram, program.get(), 0, nullptr, nullptr, nullptr, nullptr);
  return program;
}

}  // namespace

void load_module(std::int32_t device, const void* image, std::size_t bytes, void** module) {
  auto [signatures, binary] = Image::read({static_cast<const char*>(image), bytes});
  auto program = signatures.empty() ? nullptr : load_binary(device_at(device), binary);
  *module = new Module{std::move(signatures), std::move(program)};
}

void unload_module(std::int32_t /*device*/, void* module) { delete static_cast<Module*>(module); }

void find_kernel(std::int32_t device, void* module, const char* name, tb_kernel_info* info) {
  Module& owner = *static_cast<Module*>(module);
  auto signature = owner.signatures.find(std::string("tb_kernel_") + name);
  if (signature == owner.signatures.end()) signature = owner.signatures.find(name);
  if (signature == owner.signatures.end()) throw Failure(TB_NOT_FOUND, "there is no such kernel");
  const auto& [symbol, parameters] = *signature;
  const std::scoped_lock lock(owner.mutex);
  if (!owner.kernels.contains(symbol)) {
    auto handle = TB_CL_CREATE(clCreateKernel, owner.program.get(), symbol.c_str());
    owner.kernels.try_emplace(symbol, std::move(handle), device_at(device), parameters);
  }
  owner.kernels.at(symbol).describe(*info);
}

void launch(std::int32_t device, void* kernel, const tb_launch* launch) {
  cl_command_queue queue = queue_of(device, launch->stream);
  static_cast<Kernel*>(kernel)->enqueue(queue, *launch);
  TB_CL(clFlush, queue);
}

}  // namespace tensorbus::plugin::opencl

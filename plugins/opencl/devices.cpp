#include "opencl/devices.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "common/system.hpp"

namespace tensorbus::plugin::opencl {
namespace {

/// The dialect's scratch memory has a slot for each thread, so a larger block costs every kernel.
constexpr std::size_t most_threads = 1024;

/// Only initialize() changes it. It is never destroyed, because threads call in during exit.
std::deque<Device>& devices() {
  static auto* const all = new std::deque<Device>;
  return *all;
}

/// A driver's threads start when its devices are listed, and a forked child would wait for them.
struct Driver {
  bool started_here = false;
};

/// OpenCL reports an empty list as an error. One broken driver must not hide the others.
template <class Handle>
std::vector<Handle> list(auto function, auto... question) {
  cl_uint count = 0;
  if (function(question..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Handle> handles(count);
  if (function(question..., count, handles.data(), nullptr) != CL_SUCCESS) return {};
  return handles;
}

/// Empty if the device can be used. The ABI's addresses are pointers, which a cl_mem is not.
std::string objection_to(const Device& device) try {
  const std::string name = device.info<std::string>(CL_DEVICE_NAME);
  if (device.info<cl_bool>(CL_DEVICE_AVAILABLE) == CL_FALSE) return name + " is not available";
  const bool has_pointers = device.major_version() >= 2 &&
                            device.info<cl_uint>(CL_DEVICE_ADDRESS_BITS) == 64 &&
                            (device.info<cl_device_svm_capabilities>(CL_DEVICE_SVM_CAPABILITIES) &
                             CL_DEVICE_SVM_COARSE_GRAIN_BUFFER) != 0;
  return has_pointers ? "" : name + " lacks the shared virtual memory of OpenCL 2.0";
} catch (const Failure& failure) {
  return failure.what();
}

std::string model_of(const Device& device) {
  return device.platform_info(CL_PLATFORM_NAME) + '\n' + device.info<std::string>(CL_DEVICE_NAME);
}

/// Without the extension, a device is known by its model and its place among those of that model.
void write_uuid(std::int32_t index, std::uint8_t* uuid) {
  constexpr cl_device_info device_uuid = 0x106A;  // CL_DEVICE_UUID_KHR
  const Device& device = device_at(index);
  if (device.info<std::string>(CL_DEVICE_EXTENSIONS).find("cl_khr_device_uuid") !=
      std::string::npos) {
    std::ranges::copy(device.info<std::array<std::uint8_t, 16>>(device_uuid), uuid);
    return;
  }
  const std::string model = model_of(device);
  const auto twins = std::count_if(devices().begin(), devices().begin() + index,
                                   [&](const Device& other) { return model_of(other) == model; });
  std::uint64_t hash = 0xcbf29ce484222325U;  // FNV-1a
  for (std::size_t half = 0; half < 2; ++half) {
    for (const char letter : std::to_string(twins) + model) {
      hash = (hash ^ static_cast<std::uint8_t>(letter)) * 0x100000001b3U;
    }
    std::memcpy(uuid + (half * sizeof hash), &hash, sizeof hash);
  }
}

void describe_kernels(const Device& device, tb_device_properties& properties) {
  const std::size_t threads =
      std::min(device.info<std::size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE), most_threads);
  const auto block = device.info<std::array<std::size_t, 3>>(CL_DEVICE_MAX_WORK_ITEM_SIZES);
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    properties.max_block[axis] = static_cast<std::uint32_t>(std::min(block.at(axis), threads));
    // OpenCL states no limit, but the hardware under some drivers has these.
    properties.max_grid[axis] = axis == 0 ? INT32_MAX : UINT16_MAX;
  }
  properties.max_shared_bytes_per_block =
      device.info<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE) - reserved_shared_bytes;
  properties.max_threads_per_block = static_cast<std::uint32_t>(threads);
  // OpenCL promises only that a compute unit holds one block.
  properties.max_threads_per_multiprocessor = properties.max_threads_per_block;
  properties.max_blocks_per_multiprocessor = 1;
  properties.multiprocessor_count = device.info<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS);
  properties.warp_width = 1;
}

}  // namespace

cl_context Device::context() {
  if (!process_state<Driver>().started_here) {
    throw Failure(TB_UNSUPPORTED,
                  "its driver was started before this process was forked, and cannot be used "
                  "after; start workers with the spawn method");
  }
  const std::scoped_lock lock(mutex_);
  if (!context_) {
    const std::array<cl_context_properties, 3> properties{
        CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform_), 0};
    context_ = TB_CL_CREATE(clCreateContext, properties.data(), 1U, &id_, nullptr, nullptr);
  }
  return context_.get();
}

std::string Device::platform_info(cl_platform_info question) const {
  return TB_CL_ASK(std::string, clGetPlatformInfo, platform_, question);
}

int Device::major_version() const {
  constexpr std::string_view prefix = "OpenCL ";
  return info<std::string>(CL_DEVICE_VERSION).at(prefix.size()) - '0';
}

Device& device_at(std::int32_t index) {
  require(index >= 0 && index < std::ssize(devices()), "there is no such device");
  return devices()[static_cast<std::size_t>(index)];
}

void initialize(std::int32_t* device_count) {
  process_state<Driver>().started_here = true;
  std::string objections;
  for (cl_platform_id platform : list<cl_platform_id>(loader().clGetPlatformIDs)) {
    for (cl_device_id id : list<cl_device_id>(loader().clGetDeviceIDs, platform,
                                              cl_device_type{CL_DEVICE_TYPE_ALL})) {
      const std::string objection = objection_to({platform, id});
      if (objection.empty()) devices().emplace_back(platform, id);
      objections += (objections.empty() ? "" : "; ") + objection;
    }
  }
  *device_count = static_cast<std::int32_t>(devices().size());
  if (*device_count > 0) return;
  if (!objections.empty()) throw Failure(TB_UNSUPPORTED, objections);
  throw Failure(TB_NOT_FOUND,
                "the OpenCL loader finds no device; install a driver, such as pocl-opencl-icd");
}

void describe(std::int32_t device, tb_device_properties* properties) {
  const Device& described = device_at(device);
  write_uuid(device, properties->uuid);
  described.info<std::string>(CL_DEVICE_NAME).copy(properties->model, sizeof properties->model - 1);
  properties->memory_bytes = described.info<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE);
  describe_kernels(described, *properties);
}

}  // namespace tensorbus::plugin::opencl

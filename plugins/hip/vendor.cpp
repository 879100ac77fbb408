#include <unistd.h>

#include <array>

#include "gpu/devices.hpp"
#include "gpu/kernels.hpp"
#include "gpu/library.hpp"
#include "gpu/memory.hpp"
#include "hip/hiprtc.hpp"

namespace tensorbus::plugin::gpu {

// /dev/dxg is WSL's.
bool has_kernel_driver() {
  return ::access("/dev/kfd", F_OK) == 0 || ::access("/dev/dxg", F_OK) == 0;
}

void* open_driver() {
  // The library is large, and many machines have it with no GPU.
  if (!has_kernel_driver()) {
    throw Failure(
        TB_NOT_FOUND,
        "there is no AMD driver here (no /dev/kfd); install one, or give this container a GPU");
  }
  const std::string path = find_library(driver_library, rocm_folders());
  if (!path.empty()) return open_library(path);
  throw Failure(TB_NOT_FOUND,
                std::string(driver_library) +
                    " was not found; install that version of ROCm, set ROCM_PATH, or build "
                    "tensorbus with the headers of the version that you have");
}

UnusualFunctions::UnusualFunctions(void* library) {
  require_symbol(library, "hipMalloc", hipMalloc);
  require_symbol(library, "hipHostMalloc", hipHostMalloc);
}

std::string explain(hipError_t result) {
  // HIP keeps the thread's last error, and PyTorch would report ours as its own.
  static_cast<void>(driver().hipGetLastError());
  const std::string name = driver().hipGetErrorName(result);
  const std::string meaning = driver().hipGetErrorString(result);
  return name == meaning ? name : name + " (" + meaning + ")";
}

Diagnosis diagnose(hipError_t result) {
  switch (result) {
    // The second is what HIP 5 says when it has no device at all.
    case hipErrorNoDevice:
    case hipErrorInvalidDevice:
      return {TB_NOT_FOUND,
              "; the AMD driver sees no GPU: check rocminfo, HIP_VISIBLE_DEVICES and your access "
              "to /dev/kfd"};
    case hipErrorInvalidConfiguration:
      return {TB_INVALID_ARGUMENT, "; HIP takes fewer than 2^32 threads along an axis of the grid"};
    case hipErrorOutOfMemory: return {TB_OUT_OF_MEMORY};
    case hipErrorNotSupported: return {TB_UNSUPPORTED};
    case hipErrorNotFound: return {TB_NOT_FOUND};
    case hipErrorInvalidValue:
    case hipErrorInvalidHandle: return {TB_INVALID_ARGUMENT};
    default: return {TB_DEVICE_ERROR};
  }
}

Selection::Selection(std::int32_t device) {
  current_device(&previous_);
  if (previous_ == device) return;
  set_current_device(device);
  changed_ = true;
}

Selection::~Selection() {
  if (changed_) static_cast<void>(driver().hipSetDevice(previous_));
}

void current_device(std::int32_t* device) { TB_DRIVER(hipGetDevice, device); }

void set_current_device(std::int32_t device) { TB_DRIVER(hipSetDevice, device); }

void describe_rest(std::int32_t device, tb_device_properties* properties) {
  // Cards with no serial number all have one UUID, so the place on the bus is mixed in.
  std::array<char, sizeof properties->uuid> place{};
  TB_DRIVER(hipDeviceGetPCIBusId, place.data(), static_cast<int>(place.size()), device);
  for (std::size_t at = 0; at < place.size(); ++at) {
    properties->uuid[at] ^= static_cast<std::uint8_t>(place.at(at));
  }
  // HIP 5 has no figure for this. A block takes at least one wave.
  properties->max_blocks_per_multiprocessor =
      properties->max_threads_per_multiprocessor / properties->warp_width;
}

void queue_copy(void* destination, const void* source, std::uint64_t bytes, hipStream_t stream) {
  TB_DRIVER(hipMemcpyAsync, destination, source, bytes, hipMemcpyDefault, stream);
}

void runtime_source(std::int32_t /*device*/, const tb_sink* source) {
  write(source, hip_runtime_text);
}

const Compiler& compiler() {
  // Never destroyed: other threads call in while the process exits.
  static const auto* const hiprtc = new Compiler(find_hiprtc(HIP_VERSION_MAJOR));
  return *hiprtc;
}

std::string architecture_of(std::int32_t device) {
  hipDeviceProp_t properties{};
  TB_DRIVER(hipGetDeviceProperties, &properties, device);
  return properties.gcnArchName;
}

std::optional<Parameters> ask_for_parameters(hipFunction_t /*function*/) { return std::nullopt; }

// A kernel may use all of it without asking.
void allow_all_shared_memory(std::int32_t /*device*/, hipFunction_t /*function*/,
                             int /*static_bytes*/) {}

}  // namespace tensorbus::plugin::gpu

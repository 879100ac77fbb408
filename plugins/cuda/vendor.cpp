#include <atomic>
#include <vector>

#include "cuda/nvrtc.hpp"
#include "cuda/sharing.hpp"
#include "gpu/devices.hpp"
#include "gpu/kernels.hpp"
#include "gpu/library.hpp"
#include "gpu/memory.hpp"

namespace tensorbus::plugin::gpu {
namespace {

using Contexts = std::vector<std::atomic<CUcontext>>;

// A context costs a quarter of a second and hundreds of MiB, so it is made on first use. It is
// never released, so threads that race here may each retain it.
CUcontext primary_context(std::int32_t device) {
  // Never destroyed: other threads call in while the process exits.
  static auto* const contexts = new Contexts(static_cast<std::size_t>(count_devices()));
  std::atomic<CUcontext>& slot = contexts->at(static_cast<std::size_t>(device));
  CUcontext context = slot.load();
  if (context == nullptr) {
    TB_DRIVER(cuDevicePrimaryCtxRetain, &context, handle_of(device));
    slot.store(context);
  }
  return context;
}

int driver_major() {
  int version = 0;
  TB_DRIVER(cuDriverGetVersion, &version);
  return version / 1000;
}

}  // namespace

void* open_driver() {
  if (void* library = ::dlopen(driver_library, RTLD_NOW | RTLD_LOCAL)) return library;
  throw Failure(TB_NOT_FOUND, std::string("there is no NVIDIA driver here (") + ::dlerror() +
                                  "); install one, or give this container a GPU");
}

UnusualFunctions::UnusualFunctions(void* library) {
  find_symbol(library, "cuFuncGetParamInfo", parameter_info);
  find_symbol(library, "cuCtxRecordEvent", record_context_event);
}

std::string explain(CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  driver().cuGetErrorName(result, &name);
  driver().cuGetErrorString(result, &meaning);
  if (name == nullptr || meaning == nullptr) return "CUDA error " + std::to_string(result);
  return std::string(name) + " (" + meaning + ")";
}

Diagnosis diagnose(CUresult result) {
  switch (result) {
    case CUDA_ERROR_NO_DEVICE:
      return {TB_NOT_FOUND, "; the driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES"};
    case CUDA_ERROR_STUB_LIBRARY:
      return {TB_NOT_FOUND, "; there is no NVIDIA driver here, only the toolkit's stub of one"};
    // Every call follows cuInit, so only a fork undoes it.
    case CUDA_ERROR_NOT_INITIALIZED:
      return {TB_DEVICE_ERROR,
              "; CUDA does not work in the forked child of a process that has used it: start "
              "workers with spawn, or fork before the first use"};
    case CUDA_ERROR_OUT_OF_MEMORY: return {TB_OUT_OF_MEMORY};
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
    case CUDA_ERROR_TOO_MANY_PEERS:
    case CUDA_ERROR_NOT_SUPPORTED: return {TB_UNSUPPORTED};
    case CUDA_ERROR_NOT_FOUND: return {TB_NOT_FOUND};
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE: return {TB_INVALID_ARGUMENT};
    default: return {TB_DEVICE_ERROR};
  }
}

Selection::Selection(std::int32_t device) : context_(primary_context(device)) {
  CUcontext current = nullptr;
  TB_DRIVER(cuCtxGetCurrent, &current);
  if (current == context_) return;
  TB_DRIVER(cuCtxPushCurrent, context_);
  pushed_ = true;
}

Selection::~Selection() {
  if (pushed_) driver().cuCtxPopCurrent(&context_);
}

void current_device(std::int32_t* device) {
  CUcontext context = nullptr;
  TB_DRIVER(cuCtxGetCurrent, &context);
  *device = 0;
  if (context != nullptr) TB_DRIVER(cuCtxGetDevice, device);
}

void set_current_device(std::int32_t device) {
  TB_DRIVER(cuCtxSetCurrent, primary_context(device));
}

void describe_rest(std::int32_t device, tb_device_properties* properties) {
  properties->shared_granularity = shared_granularity(device);
  properties->max_blocks_per_multiprocessor = static_cast<std::uint32_t>(
      attribute(device, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR));
}

void queue_copy(void* destination, const void* source, std::uint64_t bytes, CUstream stream) {
  TB_DRIVER(cuMemcpyAsync, to_device(destination), to_device(source), bytes, stream);
}

void runtime_source(std::int32_t /*device*/, const tb_sink* source) {
  write(source, cuda_runtime_text);
}

const Compiler& compiler() {
  // Never destroyed: other threads call in while the process exits.
  static const auto* const nvrtc = new Compiler(find_nvrtc(driver_major()));
  return *nvrtc;
}

std::string architecture_of(std::int32_t device) {
  const int major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return "sm_" + std::to_string((major * 10) + minor);
}

std::optional<Parameters> ask_for_parameters(CUfunction function) {
  if (driver().parameter_info == nullptr) return std::nullopt;
  Parameters parameters;
  while (true) {
    std::size_t offset = 0;
    std::size_t bytes = 0;
    const CUresult result = driver().parameter_info(function, parameters.size(), &offset, &bytes);
    // The driver gives no count, but refuses an index past the end.
    if (result == CUDA_ERROR_INVALID_VALUE) return parameters;
    if (result != CUDA_SUCCESS) return std::nullopt;
    parameters.push_back({.bytes = static_cast<std::uint32_t>(bytes)});
  }
}

void allow_all_shared_memory(std::int32_t device, CUfunction function, int static_bytes) {
  const int most = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  TB_DRIVER(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            most - static_bytes);
}

}  // namespace tensorbus::plugin::gpu

#include "cuda/driver.hpp"

#include <dlfcn.h>

namespace tensorbus::plugin::cuda {
namespace {

template <class Function>
void resolve(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  if (function == nullptr) {
    throw Failure(TB_UNSUPPORTED, std::string("the NVIDIA driver has no ") + name +
                                      "; upgrade to one for CUDA 12 or later");
  }
}

Driver load() {
  void* library = ::dlopen(driver_library, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Failure(TB_NOT_FOUND, std::string("there is no NVIDIA driver here (") + ::dlerror() +
                                    "); install one, or give this container a GPU");
  }
  Driver loaded;
// The name passes through two macros, so that it is quoted with its version.
#define TB_QUOTE(name) #name
#define TB_RESOLVE(function) resolve(library, TB_QUOTE(function), loaded.function);
  TB_CUDA_FUNCTIONS(TB_RESOLVE)
#undef TB_RESOLVE
#undef TB_QUOTE
  loaded.record_context_event =
      reinterpret_cast<decltype(loaded.record_context_event)>(::dlsym(library, "cuCtxRecordEvent"));
  return loaded;
}

struct Diagnosis {
  tb_status status;
  const char* advice = "";
};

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
    case CUDA_ERROR_NOT_SUPPORTED: return {TB_UNSUPPORTED};
    case CUDA_ERROR_NOT_FOUND: return {TB_NOT_FOUND};
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE: return {TB_INVALID_ARGUMENT};
    default: return {TB_DEVICE_ERROR};
  }
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load();
  return loaded;
}

std::string explain(CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  driver().cuGetErrorName(result, &name);
  driver().cuGetErrorString(result, &meaning);
  if (name == nullptr || meaning == nullptr) return "CUDA error " + std::to_string(result);
  return std::string(name) + " (" + meaning + ")";
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const auto [status, advice] = diagnose(result);
  throw Failure(status, std::string(call) + " failed with " + explain(result) + advice);
}

}  // namespace tensorbus::plugin::cuda

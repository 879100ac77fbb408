// The vendor's driver, opened at run time so that one build runs with and without it.
//
// The cuda and hip plugins each compile this folder with their own vendor.hpp. It is written in the
// names of CUDA's driver API, which HIP's vendor.hpp translates.
#pragma once

#include <cstdint>
#include <string>

#include "common/boundary.hpp"
#include "vendor.hpp"

// clang-format off
#define TB_DRIVER_FUNCTIONS(X) TB_VENDOR_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetUuid_v2) \
  X(cuDeviceGetAttribute) X(cuDeviceTotalMem) \
  X(cuCtxSynchronize) X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemGetInfo) X(cuMemFree) X(cuMemFreeHost) X(cuMemsetD8Async) X(cuMemGetAddressRange) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) \
  X(cuStreamIsCapturing) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) \
  X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncGetAttribute) \
  X(cuLaunchKernel)
// clang-format on

/// A name that has passed through another macro is quoted as the vendor's library spells it.
#define TB_QUOTE(name) #name

/// Calls the driver, and throws if that fails.
#define TB_DRIVER(function, ...) check(driver().function(__VA_ARGS__), TB_QUOTE(function))

namespace tensorbus::plugin::gpu {

// NOLINTBEGIN(readability-identifier-naming): the names are the vendor's
struct Driver : UnusualFunctions {
  void* library = nullptr;
#define TB_DECLARE(function) decltype(&::function) function = nullptr;
  TB_DRIVER_FUNCTIONS(TB_DECLARE)
#undef TB_DECLARE
};

// NOLINTEND(readability-identifier-naming)

/// Loads the library on first use. It does not start the driver.
[[nodiscard]] const Driver& driver();

/// Null until something in this process loads the library. Asking again is cheap.
[[nodiscard]] void* driver_if_loaded();

void check(CUresult result, const char* call);

[[nodiscard]] inline CUdeviceptr to_device(const void* address) noexcept {
  return reinterpret_cast<CUdeviceptr>(const_cast<void*>(address));
}

template <class Address>
[[nodiscard]] void* to_pointer(Address address) noexcept {
  return reinterpret_cast<void*>(address);
}

// ---- Each vendor defines these ----

[[nodiscard]] void* open_driver();

/// Such as "CUDA_ERROR_INVALID_VALUE (invalid argument)".
[[nodiscard]] std::string explain(CUresult result);

struct Diagnosis {
  tb_status status;
  const char* advice = "";
};

[[nodiscard]] Diagnosis diagnose(CUresult result);

}  // namespace tensorbus::plugin::gpu

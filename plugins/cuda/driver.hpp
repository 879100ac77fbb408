// The CUDA driver, opened at run time so that one build runs with and without it.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>

#include "common/boundary.hpp"

static_assert(CUDA_VERSION >= 12000, "the CUDA plugin needs the cuda.h of CUDA 12 or later");

// Every driver since 12.0 has these. cuda.h turns some of the names into versioned ones.
// clang-format off
#define TB_CUDA_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetUuid_v2) \
  X(cuDeviceGetAttribute) X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) \
  X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuCtxSetCurrent) X(cuCtxSynchronize) X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) \
  X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuMemGetAddressRange) \
  X(cuPointerGetAttribute) X(cuPointerGetAttributes) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) \
  X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease) \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) \
  X(cuMemRetainAllocationHandle) X(cuMemGetAllocationPropertiesFromHandle) \
  X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) \
  X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)
// clang-format on

/// Calls the driver, and throws if that fails.
#define TB_CUDA(function, ...) check(driver().function(__VA_ARGS__), #function)

namespace tensorbus::plugin::cuda {

inline constexpr const char* driver_library = "libcuda.so.1";

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's
struct Driver {
#define TB_DECLARE(function) decltype(&::function) function = nullptr;
  TB_CUDA_FUNCTIONS(TB_DECLARE)
#undef TB_DECLARE
  /// Null before CUDA 12.5.
  CUresult (*record_context_event)(CUcontext, CUevent) = nullptr;
};

// NOLINTEND(readability-identifier-naming)

/// Loads the library on first use. It does not start the driver.
[[nodiscard]] const Driver& driver();

/// Such as "CUDA_ERROR_INVALID_VALUE (invalid argument)".
[[nodiscard]] std::string explain(CUresult result);

void check(CUresult result, const char* call);

[[nodiscard]] inline CUdeviceptr to_device(const void* address) noexcept {
  return reinterpret_cast<CUdeviceptr>(address);
}

[[nodiscard]] inline void* to_pointer(std::uint64_t address) noexcept {
  return reinterpret_cast<void*>(address);
}

}  // namespace tensorbus::plugin::cuda

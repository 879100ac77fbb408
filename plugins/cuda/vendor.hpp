// What the code in gpu/ needs to know of CUDA.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

static_assert(CUDA_VERSION >= 12000, "the CUDA plugin needs the cuda.h of CUDA 12 or later");

// Every driver since 12.0 has these. cuda.h turns some of the names into versioned ones.
// clang-format off
#define TB_VENDOR_FUNCTIONS(X) \
  X(cuDriverGetVersion) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxGetState) \
  X(cuDeviceCanAccessPeer) X(cuCtxEnablePeerAccess) X(cuStreamBatchMemOp) \
  X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSetCurrent) \
  X(cuMemAlloc) X(cuMemHostAlloc) X(cuMemcpyAsync) \
  X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemHostGetDevicePointer) \
  X(cuPointerGetAttribute) X(cuFuncSetAttribute) \
  X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease) \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) \
  X(cuMemRetainAllocationHandle) X(cuMemGetAllocationPropertiesFromHandle) \
  X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess)
// clang-format on

namespace tensorbus::plugin::gpu {

inline constexpr const char* driver_library = "libcuda.so.1";
inline constexpr const char* oldest_driver = "a driver for CUDA 12 or later";
inline constexpr const char* block_allocator = "cudaMalloc";

/// Those that an older cuda.h does not declare.
struct UnusualFunctions {
  explicit UnusualFunctions(void* library);

  /// Null before CUDA 12.4.
  CUresult (*parameter_info)(CUfunction, std::size_t index, std::size_t* offset,
                             std::size_t* bytes) = nullptr;
  /// Null before CUDA 12.5.
  CUresult (*record_context_event)(CUcontext, CUevent) = nullptr;
};

/// Makes the device's primary context current, and puts back the thread's own afterwards.
class Selection {
 public:
  explicit Selection(std::int32_t device);
  Selection(const Selection&) = delete;
  Selection& operator=(const Selection&) = delete;
  ~Selection();

  [[nodiscard]] CUcontext context() const noexcept { return context_; }

 private:
  CUcontext context_;
  bool pushed_ = false;
};

}  // namespace tensorbus::plugin::gpu

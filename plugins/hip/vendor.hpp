// What the code in gpu/ needs to know of HIP. Structures and enumerations change between HIP's
// major versions, so the plugin opens only the version whose headers it was built with.
#pragma once

#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include <cstddef>
#include <cstdint>

// clang-format off
#define TB_VENDOR_FUNCTIONS(X) \
  X(hipGetDevice) X(hipSetDevice) X(hipGetDeviceProperties) X(hipDeviceGetPCIBusId) \
  X(hipGetLastError) X(hipMemcpyAsync) X(hipPointerGetAttributes)

#define cuInit                            hipInit
#define cuGetErrorName                    hipGetErrorName
#define cuGetErrorString                  hipGetErrorString
#define cuDeviceGet                       hipDeviceGet
#define cuDeviceGetCount                  hipGetDeviceCount
#define cuDeviceGetName                   hipDeviceGetName
#define cuDeviceGetUuid_v2                hipDeviceGetUuid
#define cuDeviceGetAttribute              hipDeviceGetAttribute
#define cuDeviceTotalMem                  hipDeviceTotalMem
#define cuCtxSynchronize                  hipDeviceSynchronize
#define cuThreadExchangeStreamCaptureMode hipThreadExchangeStreamCaptureMode
#define cuMemGetInfo                      hipMemGetInfo
#define cuMemAlloc                        hipMalloc
#define cuMemFree                         hipFree
#define cuMemHostAlloc                    hipHostMalloc
#define cuMemFreeHost                     hipHostFree
#define cuMemsetD8Async                   hipMemsetD8Async
#define cuMemGetAddressRange              hipMemGetAddressRange
#define cuStreamCreate                    hipStreamCreateWithFlags
#define cuStreamDestroy                   hipStreamDestroy
#define cuStreamSynchronize               hipStreamSynchronize
#define cuStreamWaitEvent                 hipStreamWaitEvent
#define cuStreamIsCapturing               hipStreamIsCapturing
#define cuEventCreate                     hipEventCreateWithFlags
#define cuEventDestroy                    hipEventDestroy
#define cuEventRecord                     hipEventRecord
#define cuEventQuery                      hipEventQuery
#define cuIpcGetMemHandle                 hipIpcGetMemHandle
#define cuIpcOpenMemHandle                hipIpcOpenMemHandle
#define cuIpcCloseMemHandle               hipIpcCloseMemHandle
#define cuModuleLoadData                  hipModuleLoadData
#define cuModuleUnload                    hipModuleUnload
#define cuModuleGetFunction               hipModuleGetFunction
#define cuFuncGetAttribute                hipFuncGetAttribute
#define cuLaunchKernel                    hipModuleLaunchKernel

#define CUresult            hipError_t
#define CUdevice            hipDevice_t
#define CUdevice_attribute  hipDeviceAttribute_t
#define CUdeviceptr         hipDeviceptr_t
#define CUuuid              hipUUID
#define CUstream            hipStream_t
#define CUstreamCaptureMode hipStreamCaptureMode
#define CUstreamCaptureStatus hipStreamCaptureStatus
#define CUevent             hipEvent_t
#define CUipcMemHandle      hipIpcMemHandle_t
#define CUmodule            hipModule_t
#define CUfunction          hipFunction_t

#define CUDA_SUCCESS                            hipSuccess
#define CUDA_ERROR_NOT_READY                    hipErrorNotReady
#define CUDA_ERROR_INVALID_VALUE                hipErrorInvalidValue
#define CUDA_ERROR_INVALID_HANDLE               hipErrorInvalidHandle
#define CUDA_ERROR_INVALID_CONTEXT              hipErrorInvalidContext
#define CUDA_ERROR_MAP_FAILED                   hipErrorMapFailed
#define CU_STREAM_CAPTURE_MODE_RELAXED          hipStreamCaptureModeRelaxed
#define CU_STREAM_CAPTURE_STATUS_NONE           hipStreamCaptureStatusNone
#define CU_STREAM_NON_BLOCKING                  hipStreamNonBlocking
#define CU_EVENT_DISABLE_TIMING                 hipEventDisableTiming
#define CU_MEMHOSTALLOC_PORTABLE                hipHostMallocPortable
#define CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS      hipIpcMemLazyEnablePeerAccess
#define CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES     HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
#define CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK

#define CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN hipDeviceAttributeMaxSharedMemoryPerBlock
#define CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR    hipDeviceAttributeMaxThreadsPerMultiProcessor
#define CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK             hipDeviceAttributeMaxThreadsPerBlock
#define CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              hipDeviceAttributeMultiprocessorCount
#define CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X                    hipDeviceAttributeMaxGridDimX
#define CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y                    hipDeviceAttributeMaxGridDimY
#define CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z                    hipDeviceAttributeMaxGridDimZ
#define CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X                   hipDeviceAttributeMaxBlockDimX
#define CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y                   hipDeviceAttributeMaxBlockDimY
#define CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z                   hipDeviceAttributeMaxBlockDimZ
#define CU_DEVICE_ATTRIBUTE_WARP_SIZE                         hipDeviceAttributeWarpSize
// clang-format on

#define TB_HIP_LIBRARY(major) "libamdhip64.so." #major
#define TB_HIP_LIBRARY_OF(major) TB_HIP_LIBRARY(major)

namespace tensorbus::plugin::gpu {

inline constexpr const char* driver_library = TB_HIP_LIBRARY_OF(HIP_VERSION_MAJOR);
inline constexpr const char* oldest_driver = "ROCm 5.2 or later";
inline constexpr const char* block_allocator = "hipMalloc";

[[nodiscard]] bool has_kernel_driver();

/// Those that HIP's header overloads with templates.
struct UnusualFunctions {
  explicit UnusualFunctions(void* library);

  // NOLINTBEGIN(readability-identifier-naming): the names are HIP's
  hipError_t (*hipMalloc)(void** address, std::size_t bytes) = nullptr;
  hipError_t (*hipHostMalloc)(void** address, std::size_t bytes, unsigned flags) = nullptr;
  // NOLINTEND(readability-identifier-naming)
};

/// Makes the device current, and puts back the thread's own afterwards.
class Selection {
 public:
  explicit Selection(std::int32_t device);
  Selection(const Selection&) = delete;
  Selection& operator=(const Selection&) = delete;
  ~Selection();

 private:
  int previous_ = 0;
  bool changed_ = false;
};

}  // namespace tensorbus::plugin::gpu

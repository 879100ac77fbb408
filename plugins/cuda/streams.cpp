#include "cuda/streams.hpp"

#include "cuda/devices.hpp"

namespace tensorbus::plugin::cuda {

void create_stream(std::int32_t device, void** stream) {
  const DeviceScope scope(device);
  CUstream created = nullptr;
  TB_CUDA(cuStreamCreate, &created, CU_STREAM_NON_BLOCKING);
  *stream = created;
}

void destroy_stream(std::int32_t device, void* stream) {
  const DeviceScope scope(device);
  TB_CUDA(cuStreamDestroy, static_cast<CUstream>(stream));
}

void create_event(std::int32_t device, void** event) {
  const DeviceScope scope(device);
  CUevent created = nullptr;
  TB_CUDA(cuEventCreate, &created, CU_EVENT_DISABLE_TIMING);
  *event = created;
}

void destroy_event(std::int32_t device, void* event) {
  const DeviceScope scope(device);
  TB_CUDA(cuEventDestroy, static_cast<CUevent>(event));
}

void record_event(std::int32_t device, void* event, void* stream) {
  const DeviceScope scope(device);
  TB_CUDA(cuEventRecord, static_cast<CUevent>(event), static_cast<CUstream>(stream));
}

// Like cuCtxSynchronize, this fails while a stream of the context is capturing a graph, and spoils
// that capture, in any capture mode.
void record_device_event(std::int32_t device, void* event) {
  if (driver().record_context_event == nullptr) {
    throw Failure(TB_UNSUPPORTED, "this driver has no cuCtxRecordEvent, which came in CUDA 12.5");
  }
  const DeviceScope scope(device);
  check(driver().record_context_event(scope.context(), static_cast<CUevent>(event)),
        "cuCtxRecordEvent");
}

tb_status query_event(std::int32_t device, void* event) {
  const DeviceScope scope(device);
  const CUresult result = driver().cuEventQuery(static_cast<CUevent>(event));
  if (result == CUDA_ERROR_NOT_READY) return TB_NOT_READY;
  check(result, "cuEventQuery");
  return TB_OK;
}

void stream_wait_event(std::int32_t device, void* stream, void* event) {
  const DeviceScope scope(device);
  TB_CUDA(cuStreamWaitEvent, static_cast<CUstream>(stream), static_cast<CUevent>(event), 0);
}

void synchronize_stream(std::int32_t device, void* stream) {
  const DeviceScope scope(device);
  TB_CUDA(cuStreamSynchronize, static_cast<CUstream>(stream));
}

void synchronize_device(std::int32_t device) {
  const DeviceScope scope(device);
  check(driver().cuCtxSynchronize(), "cuCtxSynchronize");
}

}  // namespace tensorbus::plugin::cuda

#include "gpu/streams.hpp"

#include "gpu/devices.hpp"

namespace tensorbus::plugin::gpu {

void create_stream(std::int32_t device, void** stream) {
  const DeviceScope scope(device);
  CUstream created = nullptr;
  TB_DRIVER(cuStreamCreate, &created, CU_STREAM_NON_BLOCKING);
  *stream = created;
}

void destroy_stream(std::int32_t device, void* stream) {
  const DeviceScope scope(device);
  TB_DRIVER(cuStreamDestroy, static_cast<CUstream>(stream));
}

void create_event(std::int32_t device, void** event) {
  const DeviceScope scope(device);
  CUevent created = nullptr;
  TB_DRIVER(cuEventCreate, &created, CU_EVENT_DISABLE_TIMING);
  *event = created;
}

void destroy_event(std::int32_t device, void* event) {
  const DeviceScope scope(device);
  TB_DRIVER(cuEventDestroy, static_cast<CUevent>(event));
}

void record_event(std::int32_t device, void* event, void* stream) {
  const DeviceScope scope(device);
  TB_DRIVER(cuEventRecord, static_cast<CUevent>(event), static_cast<CUstream>(stream));
}

tb_status query_event(std::int32_t device, void* event) {
  const DeviceScope scope(device);
  const CUresult result = driver().cuEventQuery(static_cast<CUevent>(event));
  if (result == CUDA_ERROR_NOT_READY) return TB_NOT_READY;
  check(result, "querying an event");
  return TB_OK;
}

void stream_wait_event(std::int32_t device, void* stream, void* event) {
  const DeviceScope scope(device);
  TB_DRIVER(cuStreamWaitEvent, static_cast<CUstream>(stream), static_cast<CUevent>(event), 0);
}

void stream_is_capturing(std::int32_t device, void* stream, std::int32_t* capturing) {
  const Selection selection(device);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  TB_DRIVER(cuStreamIsCapturing, static_cast<CUstream>(stream), &status);
  *capturing = status != CU_STREAM_CAPTURE_STATUS_NONE ? 1 : 0;
}

void synchronize_stream(std::int32_t device, void* stream) {
  const DeviceScope scope(device);
  TB_DRIVER(cuStreamSynchronize, static_cast<CUstream>(stream));
}

void synchronize_device(std::int32_t device) {
  const DeviceScope scope(device);
  check(driver().cuCtxSynchronize(), "waiting for the device");
}

}  // namespace tensorbus::plugin::gpu

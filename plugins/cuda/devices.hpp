#pragma once

#include <cstdint>

#include "cuda/driver.hpp"

namespace tensorbus::plugin::cuda {

void initialize(std::int32_t* device_count);
void describe(std::int32_t device, tb_device_properties* properties);
void free_memory(std::int32_t device, std::uint64_t* bytes);
void current_device(std::int32_t* device);
void set_current_device(std::int32_t device);

[[nodiscard]] int attribute(std::int32_t device, CUdevice_attribute which);

/// Makes the device's primary context current, and puts back the thread's own afterwards. Meanwhile
/// the thread's calls neither fail nor spoil the graph because another thread is capturing one.
class DeviceScope {
 public:
  explicit DeviceScope(std::int32_t device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  [[nodiscard]] CUcontext context() const noexcept { return context_; }

 private:
  const Driver& driver_;
  CUcontext context_;
  bool pushed_ = false;
  bool relaxed_ = false;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace tensorbus::plugin::cuda

#pragma once

#include <cstdint>

#include "gpu/driver.hpp"

namespace tensorbus::plugin::gpu {

void initialize(std::int32_t* device_count);
void describe(std::int32_t device, tb_device_properties* properties);
void free_memory(std::int32_t device, std::uint64_t* bytes);

[[nodiscard]] int count_devices();
[[nodiscard]] CUdevice handle_of(std::int32_t device);
[[nodiscard]] int attribute(std::int32_t device, CUdevice_attribute which);

/// Selects the device. Meanwhile the thread's calls neither fail nor spoil the graph because
/// another thread is capturing one.
class DeviceScope : public Selection {
 public:
  explicit DeviceScope(std::int32_t device);
  ~DeviceScope();

 private:
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool relaxed_;
};

// ---- Each vendor defines these ----

void current_device(std::int32_t* device);
void set_current_device(std::int32_t device);
/// Adds what the vendors report in different ways.
void describe_rest(std::int32_t device, tb_device_properties* properties);

}  // namespace tensorbus::plugin::gpu

#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>

#include "opencl/loader.hpp"

namespace tensorbus::plugin::opencl {

/// The part of a block's local memory that is not offered. Every kernel has some of it as a
/// parameter, and a driver takes some for alignment.
inline constexpr std::uint64_t reserved_shared_bytes = 256;

class Device {
 public:
  Device(cl_platform_id platform, cl_device_id id) : platform_(platform), id_(id) {}

  [[nodiscard]] cl_device_id id() const noexcept { return id_; }
  /// Made on first use, because listing the devices should take none of their memory.
  [[nodiscard]] cl_context context();

  template <class Answer>
  [[nodiscard]] Answer info(cl_device_info question) const {
    return TB_CL_ASK(Answer, clGetDeviceInfo, id_, question);
  }
  [[nodiscard]] std::string platform_info(cl_platform_info question) const;
  /// The 3 of OpenCL 3.0.
  [[nodiscard]] int major_version() const;

 private:
  cl_platform_id platform_;
  cl_device_id id_;
  std::mutex mutex_;
  Owned<cl_context> context_;
};

[[nodiscard]] Device& device_at(std::int32_t index);

void initialize(std::int32_t* device_count);
void describe(std::int32_t device, tb_device_properties* properties);

}  // namespace tensorbus::plugin::opencl

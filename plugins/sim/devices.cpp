#include "sim/devices.hpp"

#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "common/boundary.hpp"
#include "native/image.hpp"

namespace tensorbus::plugin::sim {
namespace {

std::string_view read_visible_devices() {
  const char* variable = std::getenv("TENSORBUS_SIM_DEVICES");
  const std::string setting = variable != nullptr ? variable : "0,1";
  if (setting == "0,1") return "01";
  if (setting == "1,0") return "10";
  if (setting == "0") return "0";
  if (setting == "1") return "1";
  if (setting.empty()) throw Failure(TB_NOT_FOUND, "TENSORBUS_SIM_DEVICES hides every device");
  throw Failure(TB_INVALID_ARGUMENT, "TENSORBUS_SIM_DEVICES is \"" + setting +
                                         R"("; set it to "0", "1", "0,1" or "1,0")");
}

/// The digit of the physical device at each index.
std::string_view visible_devices() {
  static const std::string_view digits = read_visible_devices();
  return digits;
}

std::string uuid_of(char physical) { return std::string("tensorbus-sim-#") + physical; }

}  // namespace

void initialize(std::int32_t* device_count) {
  *device_count = static_cast<std::int32_t>(visible_devices().size());
}

void describe(std::int32_t device, tb_device_properties* properties) {
  const char physical = physical_device(device);
  uuid_of(physical).copy(reinterpret_cast<char*>(properties->uuid), sizeof properties->uuid);
  std::string_view("Simulated accelerator").copy(properties->model, sizeof properties->model - 1);
  properties->memory_bytes = device_bytes;
  properties->shared_granularity = granularity;
  // As tight as a GPU's, and one device has NVIDIA's warps and the other AMD's.
  native::describe_limits(properties);
  properties->max_shared_bytes_per_block = std::uint64_t{48} << 10U;
  properties->max_block[2] = 64;
  properties->multiprocessor_count = 1;
  properties->warp_width = physical == '0' ? 32 : 64;
}

std::size_t check_device(std::int32_t device) {
  if (device < 0 || std::cmp_greater_equal(device, visible_devices().size())) {
    throw Failure(TB_INVALID_ARGUMENT, "there is no device sim:" + std::to_string(device));
  }
  return static_cast<std::size_t>(device);
}

char physical_device(std::int32_t device) { return visible_devices()[check_device(device)]; }

std::int32_t find_device(const std::uint8_t* uuid) {
  for (std::int32_t device = 0; device < std::ssize(visible_devices()); ++device) {
    const std::string own = uuid_of(physical_device(device));
    if (std::memcmp(own.data(), uuid, own.size()) == 0) return device;
  }
  throw Failure(TB_UNSUPPORTED,
                "the other device is hidden from this process; list both in TENSORBUS_SIM_DEVICES");
}

}  // namespace tensorbus::plugin::sim

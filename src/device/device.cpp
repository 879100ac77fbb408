#include <tensorbus/device.hpp>

#include "device/event.hpp"
#include "device/registry.hpp"

namespace tensorbus {

Device::Device() : backend_(&host_backend()) {}
Device::Device(std::string_view name) : backend_(&find_backend(name)) {}

const std::string& Device::name() const noexcept { return backend_->name(); }
std::string_view Device::type() const noexcept { return backend_->table().type; }
int Device::index() const noexcept { return backend_->index(); }
bool Device::is_host() const noexcept { return backend_->is_host(); }
const DeviceProperties& Device::properties() const { return backend_->properties(); }
void Device::synchronize() const { wait_for_device(*backend_); }
void Device::make_current() const { make_current_backend(*backend_); }

std::uint64_t Device::free_bytes() const {
  std::uint64_t bytes = 0;
  backend_->call(&tb_plugin::free_memory, &bytes);
  return bytes;
}

std::vector<Device> devices() {
  std::vector<Device> all;
  for (const PluginStatus& plugin : plugins()) {
    all.insert(all.end(), plugin.devices.begin(), plugin.devices.end());
  }
  return all;
}

Stream::Stream(Device device, void* handle) noexcept
    : device_(device), handle_(std::shared_ptr<void>(), handle) {}

Stream Stream::create(Device device) {
  Backend& backend = Backend::of(device);
  void* handle = nullptr;
  backend.call(&tb_plugin::create_stream, &handle);
  Stream stream(device);
  stream.handle_.reset(
      handle, [&backend](void* owned) { backend.release(&tb_plugin::destroy_stream, owned); });
  return stream;
}

void Stream::synchronize() const { wait_for_stream(Backend::of(device_), handle()); }

}  // namespace tensorbus

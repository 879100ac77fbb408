#include <nanobind/stl/array.h>

#include <cstdint>
#include <tensorbus/device.hpp>
#include <tensorbus/dlpack.hpp>

#include "bindings.hpp"
#include "interpreter.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

std::vector<std::string_view> capability_names(Device device) {
  std::vector<std::string_view> names;
  for (const Capability capability : device.capabilities()) names.push_back(to_string(capability));
  return names;
}

void bind_device(nb::module_& module) {
  nb::class_<DeviceProperties>(module, "DeviceProperties")
      .def_ro("model", &DeviceProperties::model)
      .def_ro("uuid", &DeviceProperties::uuid)
      .def_ro("memory_bytes", &DeviceProperties::memory_bytes)
      .def_ro("max_shared_bytes_per_block", &DeviceProperties::max_shared_bytes_per_block)
      .def_ro("max_threads_per_block", &DeviceProperties::max_threads_per_block)
      .def_ro("max_threads_per_multiprocessor", &DeviceProperties::max_threads_per_multiprocessor)
      .def_ro("max_blocks_per_multiprocessor", &DeviceProperties::max_blocks_per_multiprocessor)
      .def_ro("multiprocessor_count", &DeviceProperties::multiprocessor_count)
      .def_ro("max_grid", &DeviceProperties::max_grid)
      .def_ro("max_block", &DeviceProperties::max_block)
      .def_ro("warp_width", &DeviceProperties::warp_width);
  nb::class_<Device>(module, "Device")
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("type", &Device::type)
      .def_prop_ro("index", &Device::index)
      .def_prop_ro("is_host", &Device::is_host)
      .def("properties", &Device::properties, Blocking())
      .def("capabilities", &capability_names, Blocking())
      .def("make_current", &Device::make_current, Blocking())
      .def("free_bytes", &Device::free_bytes, Blocking())
      .def("synchronize", &Device::synchronize, Blocking());
  module.def("device", &device, "name"_a, Blocking());
  module.def("devices", &devices, Blocking());
  module.def(
      "device_from_dlpack",
      [](std::int32_t type, std::int32_t index) { return device_from_dlpack({type, index}); },
      "type"_a, "index"_a, Blocking());
}

void bind_stream(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def_static(
          "borrow",
          [](Device device, std::uintptr_t handle) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr): Python passes streams as integers.
            return Stream(device, reinterpret_cast<void*>(handle));
          },
          "device"_a, "handle"_a)
      .def_static("create", &Stream::create, "device"_a, Blocking())
      .def_prop_ro("device", &Stream::device)
      .def_prop_ro(
          "handle",
          [](const Stream& self) { return reinterpret_cast<std::uintptr_t>(self.handle()); })
      .def("synchronize", &Stream::synchronize, Blocking());
}

void bind_plugins(nb::module_& module) {
  nb::class_<PluginStatus>(module, "PluginStatus")
      .def_ro("name", &PluginStatus::name)
      .def_prop_ro("path",
                   [](const PluginStatus& self) {
                     return self.path.empty() ? std::nullopt : std::optional(self.path);
                   })
      .def_prop_ro("devices", [](const PluginStatus& self) { return self.devices; })
      .def_ro("problem", &PluginStatus::problem);
  module.def("plugins", &plugins, Blocking());
}

}  // namespace

void bind_devices(nb::module_& module) {
  bind_device(module);
  bind_stream(module);
  bind_plugins(module);
}

}  // namespace tensorbus::python

NB_MODULE(_core, module) {
  tensorbus::python::join_interpreter();
  module.def("version", &tensorbus::version);
  tensorbus::python::bind_devices(module);
  tensorbus::python::bind_tensors(module);
  tensorbus::python::bind_layouts(module);
  tensorbus::python::bind_kernels(module);
  tensorbus::python::bind_token_queues(module);
  tensorbus::python::bind_bus(module);
  tensorbus::python::bind_remote(module);
  tensorbus::python::bind_channels(module);
  tensorbus::python::bind_tokens(module);
  tensorbus::python::bind_groups(module);
  tensorbus::python::bind_reshard(module);
}

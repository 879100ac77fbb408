#include <nanobind/stl/variant.h>

#include <tensorbus/remote.hpp>

#include "bindings.hpp"
#include "interpreter.hpp"
#include "state.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

using Text = std::optional<std::string>;

std::map<std::string, std::pair<Shape, DType>> specs_of(const RemoteSnapshot& snapshot) {
  std::map<std::string, std::pair<Shape, DType>> all;
  for (const auto& [name, spec] : snapshot.specs()) all.try_emplace(name, spec.shape, spec.dtype);
  return all;
}

std::uint64_t pull(const RemoteSnapshot& snapshot, const Bus& bus, const Text& name, Device device,
                   bool persist, const std::optional<ProgressCallback>& progress) {
  return snapshot.pull(bus, {name, device, persist, to_progress(progress)});
}

RemoteSnapshot open_remote(const RemoteBus& remote, std::string_view name,
                           std::optional<std::uint64_t> newer_than, Seconds timeout) {
  return remote.open(name, {newer_than, to_duration(timeout)});
}

}  // namespace

void bind_remote(nb::module_& module) {
  nb::class_<Server>(module, "Server")
      .def_prop_ro("address", &Server::address)
      .def("close", &Server::close, Blocking());
  module.def(
      "listen",
      [](const Bus& bus, std::string_view address, const Text& secret) {
        return Server(bus, address, {secret});
      },
      "bus"_a, "address"_a, "secret"_a.none(), Blocking());
  nb::class_<RemoteSnapshot>(module, "RemoteSnapshot")
      .def_prop_ro("name", &RemoteSnapshot::name)
      .def_prop_ro("version", &RemoteSnapshot::version)
      .def_prop_ro("step", &RemoteSnapshot::step)
      .def_prop_ro("metadata", &RemoteSnapshot::metadata)
      .def("specs", &specs_of)
      .def("read_into", &read_into<RemoteSnapshot>, "destinations"_a, "cast"_a, "stream"_a.none(),
           Blocking())
      .def("pull", &pull, "bus"_a, "name"_a.none(), "device"_a, "persist"_a, "progress"_a.none(),
           Blocking());
  nb::class_<RemoteBus>(module, "RemoteBus")
      .def("open", &open_remote, "name"_a, "newer_than"_a.none(), "timeout"_a.none(), Blocking());
  module.def(
      "dial",
      [](const std::vector<std::string>& addresses, const Text& secret, Seconds timeout) {
        return RemoteBus(addresses, {secret, to_duration(timeout)});
      },
      "addresses"_a, "secret"_a.none(), "timeout"_a.none(), Blocking());
}

}  // namespace tensorbus::python

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include <cstdint>
#include <tensorbus/bus.hpp>
#include <tensorbus/snapshot.hpp>

#include "bindings.hpp"
#include "interpreter.hpp"
#include "state.hpp"
#include "torch_views.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

using Path = std::filesystem::path;

/// A copy, because a reference would keep the whole snapshot alive.
Tensor tensor_of(const Snapshot& snapshot, std::string_view name) {
  if (!snapshot.copied()) return snapshot[name];
  const WithoutGil released;
  return snapshot[name];
}

nb::dict capsules_of(const Snapshot& snapshot, const std::vector<std::string>& names) {
  if (snapshot.copied()) {
    for (const std::string& name : names) tensor_of(snapshot, name);
  }
  return torch_capsules(snapshot, names);
}

std::uint64_t publish(const Bus& bus, std::string_view name, const State& state,
                      const PublishOptions& options) {
  return bus.publish(name, as_sharded(state), options);
}

auto shards_of(const Snapshot& snapshot, std::string_view name) {
  std::vector<std::tuple<Tensor, Shape, Layout, int>> all;
  for (const auto& [local, global_shape, layout, rank] : snapshot.shards(name)) {
    all.emplace_back(local.value(), global_shape, layout, rank);
  }
  return all;
}

void save(const Snapshot& snapshot, const Path& path,
          const std::optional<ProgressCallback>& progress) {
  snapshot.save(path, to_progress(progress));
}

Draft create(const Bus& bus, std::string_view name,
             const std::map<std::string, std::pair<Shape, DType>>& described,
             const PublishOptions& options) {
  TensorSpecs specs;
  for (const auto& [key, spec] : described) {
    specs.emplace(key, TensorSpec{spec.first, spec.second});
  }
  return bus.create(name, specs,
                    {.device = options.device.value_or(Device()),
                     .persist = options.persist,
                     .writable = options.writable,
                     .metadata = options.metadata,
                     .part = options.part,
                     .parts = options.parts,
                     .step = options.step,
                     .run = options.run,
                     .stream = options.stream});
}

std::uint64_t load(const Bus& bus, std::string_view name, const Path& path,
                   const PublishOptions& options, const std::optional<ProgressCallback>& progress) {
  return bus.load(name, path,
                  {.device = options.device.value_or(Device()),
                   .persist = options.persist,
                   .writable = options.writable,
                   .metadata = options.metadata,
                   .part = options.part,
                   .parts = options.parts,
                   .step = options.step,
                   .run = options.run,
                   .progress = to_progress(progress)});
}

Snapshot open(const Bus& bus, std::string_view name, OpenOptions options, Seconds timeout) {
  options.timeout = to_duration(timeout);
  return bus.open(name, options);
}

Snapshot open_or_create(const Bus& bus, std::string_view name, nb::handle make,
                        const OpenOptions& options, Seconds timeout) {
  const auto make_with_gil = [make] {
    const nb::gil_scoped_acquire gil;
    make();
  };
  return bus.open_or_create(name, make_with_gil,
                            {.writable = options.writable,
                             .private_tensors = options.private_tensors,
                             .private_all = options.private_all,
                             .timeout = to_duration(timeout)});
}

void remove(const Bus& bus, std::string_view name, std::uint32_t after_readers, Seconds timeout) {
  bus.remove(name, {.after_readers = after_readers, .timeout = to_duration(timeout)});
}

void bind_options(nb::module_& module) {
  nb::class_<PublishOptions>(module, "PublishOptions")
      .def(nb::init<>())
      .def_rw("device", &PublishOptions::device)
      .def_rw("copy", &PublishOptions::copy)
      .def_rw("persist", &PublishOptions::persist)
      .def_rw("writable", &PublishOptions::writable)
      .def_rw("metadata", &PublishOptions::metadata)
      .def_rw("part", &PublishOptions::part)
      .def_rw("parts", &PublishOptions::parts)
      .def_rw("step", &PublishOptions::step)
      .def_rw("run", &PublishOptions::run)
      .def_rw("checksum", &PublishOptions::checksum)
      .def_rw("stream", &PublishOptions::stream);
  nb::class_<OpenOptions>(module, "OpenOptions")
      .def(nb::init<>())
      .def_rw("version", &OpenOptions::version)
      .def_rw("newer_than", &OpenOptions::newer_than)
      .def_rw("writable", &OpenOptions::writable)
      .def_rw("private_tensors", &OpenOptions::private_tensors)
      .def_rw("private_all", &OpenOptions::private_all);
}

void bind_listings(nb::module_& module) {
  nb::class_<Listing>(module, "Listing")
      .def_ro("name", &Listing::name)
      .def_ro("version", &Listing::version)
      .def_ro("step", &Listing::step)
      .def_ro("parts", &Listing::parts)
      .def_ro("tensor_count", &Listing::tensor_count)
      .def_ro("nbytes", &Listing::nbytes)
      .def_ro("devices", &Listing::devices)
      .def_ro("persist", &Listing::persist)
      .def_ro("writable", &Listing::writable)
      .def_ro("live", &Listing::live)
      .def_ro("copied", &Listing::copied)
      .def_ro("publisher_alive", &Listing::publisher_alive)
      .def_ro("publisher_pid", &Listing::publisher_pid)
      .def_ro("reader_pids", &Listing::reader_pids)
      .def_ro("channel", &Listing::channel);
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_ro("device", &TensorInfo::device)
      .def_ro("nbytes", &TensorInfo::nbytes)
      .def_ro("layout", &TensorInfo::layout);
  nb::class_<Description>(module, "Description")
      .def_ro("listing", &Description::listing)
      .def_ro("metadata", &Description::metadata)
      .def_ro("tensors", &Description::tensors);
}

/// What Python needs in order to rebuild a layout that it did not make.
void bind_published_layouts(nb::module_& module) {
  module.def("encode_layout", [](const Layout& layout) {
    const std::string bytes = layout.encode();
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def("decode_layout", [](const nb::bytes& bytes) {
    const Layout layout = Layout::decode({bytes.c_str(), bytes.size()});
    return std::tuple(layout, std::pair(layout.mesh().shape(), layout.mesh().ranks()),
                      layout.placements());
  });
  module.def("shard_dimension", [](const Shard& shard) { return shard.dimension; });
  module.def("section_fields",
             [](const Section& section) { return std::pair(section.length, section.heads); });
}

void bind_versions(nb::module_& module) {
  nb::class_<TorchViews>(module, "TorchViews")
      .def(nb::init<nb::handle, nb::handle>(), "tensor_class"_a, "access_to"_a)
      .def("view", &TorchViews::view, "tensor"_a);
  nb::class_<Destinations>(module, "Destinations")
      .def(
          "__init__",
          [](Destinations* self, const State& state) {
            new (self) Destinations(as_sharded(state));
          },
          "tensors"_a);
  nb::class_<Snapshot>(module, "Snapshot")
      .def_prop_ro("name", &Snapshot::name)
      .def_prop_ro("version", &Snapshot::version)
      .def_prop_ro("step", &Snapshot::step)
      .def_prop_ro("metadata", &Snapshot::metadata)
      .def_prop_ro("live", &Snapshot::live)
      .def_prop_ro("copied", &Snapshot::copied)
      .def_prop_ro("publisher_alive", &Snapshot::publisher_alive)
      .def_prop_ro("size", &Snapshot::size)
      .def("names", &Snapshot::names)
      .def("contains", &Snapshot::contains, "name"_a)
      .def("tensor", &tensor_of, "name"_a)
      .def("shards", &shards_of, "name"_a, Blocking())
      .def("verify", &Snapshot::verify, Blocking())
      .def("read_into", &read_into<Snapshot>, "destinations"_a, "cast"_a, "stream"_a.none(),
           Blocking())
      .def("save", &save, "path"_a, "progress"_a.none(), Blocking())
      .def("torch_capsules", &capsules_of, "names"_a,
           nb::sig("def torch_capsules(self, names: collections.abc.Sequence[str])"
                   " -> dict[str, object]"));
  nb::class_<Draft>(module, "Draft")
      .def("tensor", &Draft::operator[], "name"_a)
      .def("commit", &Draft::commit, Blocking())
      .def("abort", &Draft::abort, Blocking());
}

void bind_connection(nb::module_& module) {
  nb::class_<Bus>(module, "Bus")
      .def_prop_ro("directory", &Bus::directory)
      .def("publish", &publish, "name"_a, "tensors"_a, "options"_a, Blocking())
      .def("create", &create, "name"_a, "specs"_a, "options"_a, Blocking())
      .def("load", &load, "name"_a, "path"_a, "options"_a, "progress"_a.none(), Blocking())
      .def("open", &open, "name"_a, "options"_a, "timeout"_a.none(), Blocking())
      .def("open_or_create", &open_or_create, "name"_a, "make"_a, "options"_a, "timeout"_a.none(),
           Blocking())
      .def("listings", &Bus::list, Blocking())
      .def("describe", &Bus::describe, "name"_a, Blocking())
      .def("remove", &remove, "name"_a, "after_readers"_a, "timeout"_a.none(), Blocking())
      .def("close", &Bus::close, Blocking());
  module.def(
      "connect",
      [](const Path& directory, Seconds timeout) { return Bus(directory, {to_duration(timeout)}); },
      "directory"_a, "timeout"_a.none(), Blocking());
  module.def(
      "stop",
      [](const Path& directory, Seconds timeout) {
        return stop(directory, {to_duration(timeout)});
      },
      "directory"_a, "timeout"_a.none(), Blocking());
}

}  // namespace

void bind_bus(nb::module_& module) {
  bind_options(module);
  bind_listings(module);
  bind_published_layouts(module);
  bind_versions(module);
  bind_connection(module);
}

}  // namespace tensorbus::python

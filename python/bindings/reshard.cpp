#include <tensorbus/reshard.hpp>

#include "bindings.hpp"
#include "interpreter.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

// A lone tensor comes and goes under the empty name.

ShardedTensors into_new(const Group& group, const ShardedTensors& sources, const Layouts& to,
                        bool is_lone, const ReshardOptions& options) {
  if (!is_lone) return reshard(group, sources, to, options);
  return {{"", reshard(group, sources.at(""), to.at(""), options)}};
}

void into_given(const Group& group, const ShardedTensors& sources, const ShardedTensors& to,
                bool is_lone, const ReshardOptions& options) {
  if (!is_lone) return reshard(group, sources, to, options);
  reshard(group, sources.at(""), to.at(""), options);
}

}  // namespace

void bind_reshard(nb::module_& module) {
  nb::class_<ReshardOptions>(module, "ReshardOptions")
      .def(
          "__init__",
          [](ReshardOptions* self, std::optional<Device> device, bool cast,
             std::optional<Stream> stream, std::optional<double> seconds) {
            new (self) ReshardOptions{device, cast, std::move(stream),
                                      seconds ? Duration(*seconds) : forever};
          },
          "device"_a.none(), "cast"_a, "stream"_a.none(), "timeout"_a.none());
  module.def("reshard", &into_new, "group"_a, "sources"_a, "to"_a, "is_lone"_a, "options"_a,
             Blocking());
  module.def("reshard_into", &into_given, "group"_a, "sources"_a, "to"_a, "is_lone"_a, "options"_a,
             Blocking());
}

}  // namespace tensorbus::python

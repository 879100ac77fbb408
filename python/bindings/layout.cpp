#include <nanobind/stl/function.h>
#include <nanobind/stl/variant.h>

#include <cstdint>
#include <tensorbus/layout.hpp>
#include <tensorbus/plan.hpp>
#include <utility>

#include "bindings.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

using Distance = std::function<std::optional<int>(int)>;

void bind_placements(nb::module_& module) {
  nb::class_<Section>(module, "Section")
      .def(nb::init<std::int64_t, std::optional<std::int64_t>>(), "length"_a, "heads"_a.none());
  nb::class_<Shard>(module, "Shard")
      .def(nb::init<int>(), "dimension"_a)
      .def_prop_rw(
          "balanced", [](const Shard& self) { return self.split == Split::balanced; },
          [](Shard& self, bool balanced) {
            self.split = balanced ? Split::balanced : Split::chunk;
          })
      .def_rw("sizes", &Shard::sizes)
      .def_rw("sections", &Shard::sections)
      .def_rw("split_factor", &Shard::split_factor)
      .def_rw("block", &Shard::block)
      .def_rw("order", &Shard::order);
  nb::class_<Replicate>(module, "Replicate").def(nb::init<>());
  nb::class_<Partial>(module, "Partial")
      .def_static(
          "parse", [](std::string_view op) { return Partial{parse_reduce_op(op)}; }, "op"_a)
      .def_prop_ro("op", [](const Partial& self) { return to_string(self.op); });
}

void bind_layout(nb::module_& module) {
  nb::class_<Mesh>(module, "Mesh")
      .def(nb::init<Shape, std::vector<int>>(), "shape"_a, "ranks"_a)
      .def("coordinates", &Mesh::coordinates, "rank"_a);
  nb::class_<Box>(module, "Box")
      .def(nb::init<Shape, Shape>(), "start"_a, "shape"_a)
      .def_ro("start", &Box::start)
      .def_ro("shape", &Box::shape);
  nb::class_<Layout>(module, "Layout")
      .def(nb::init<Mesh, std::vector<Placement>>(), "mesh"_a, "placements"_a)
      .def_static("from_boxes", &Layout::from_boxes, "boxes"_a, "dimension"_a)
      .def("local_shape", &Layout::local_shape, "global_shape"_a, "rank"_a)
      .def("boxes", &Layout::boxes, "global_shape"_a, "rank"_a)
      .def("describe", &Layout::describe)
      .def("hash", &Layout::hash)
      .def("equals", &Layout::operator==, "other"_a);
  nb::class_<Sharded>(module, "Sharded")
      .def(nb::init<std::optional<Tensor>, Shape, Layout, int>(), "local"_a.none(),
           "global_shape"_a, "layout"_a, "rank"_a)
      .def_prop_ro("local", [](const Sharded& self) { return self.local; });
}

void bind_plan(nb::module_& module) {
  nb::class_<Piece>(module, "Piece")
      .def_ro("sources", &Piece::sources)
      .def_ro("shape", &Piece::shape)
      .def_ro("global_start", &Piece::global_start)
      .def_ro("source_start", &Piece::source_start)
      .def_ro("destination_start", &Piece::destination_start);
  nb::class_<Plan>(module, "Plan")
      .def_ro("local_shape", &Plan::local_shape)
      .def_ro("pieces", &Plan::pieces)
      .def_ro("fill", &Plan::fill)
      .def_prop_ro("reduction", [](const Plan& self) {
        return self.reduction ? std::optional(to_string(*self.reduction)) : std::nullopt;
      });
  module.def(
      "plan",
      [](const Shape& global_shape, const Layout& source, const Layout& destination, int rank,
         std::optional<Distance> distance) {
        return plan(global_shape, source, destination, rank,
                    {std::move(distance).value_or(nullptr)});
      },
      "global_shape"_a, "source"_a, "destination"_a, "rank"_a, "distance"_a.none());
}

}  // namespace

void bind_layouts(nb::module_& module) {
  bind_placements(module);
  bind_layout(module);
  bind_plan(module);
}

}  // namespace tensorbus::python

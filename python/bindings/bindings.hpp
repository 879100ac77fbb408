#pragma once

// Every file that binds a function must see the same conversions.
// IWYU pragma: begin_exports
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
// IWYU pragma: end_exports

#include <string>
#include <tensorbus/snapshot.hpp>
#include <vector>

/// tensorbus._core follows the C++ API closely. The package's Python classes check the arguments
/// and give it the shape that users see.
namespace tensorbus::python {

void bind_devices(nanobind::module_& module);
void bind_tensors(nanobind::module_& module);
void bind_layouts(nanobind::module_& module);
void bind_reshard(nanobind::module_& module);
void bind_kernels(nanobind::module_& module);
void bind_bus(nanobind::module_& module);
void bind_remote(nanobind::module_& module);
void bind_channels(nanobind::module_& module);
void bind_groups(nanobind::module_& module);
void bind_tokens(nanobind::module_& module);
void bind_token_queues(nanobind::module_& module);

/// Maps each name to a capsule that PyTorch can safely take. Names of identical views
/// get the same capsule.
[[nodiscard]] nanobind::dict torch_capsules(const Snapshot& snapshot,
                                            const std::vector<std::string>& names);

}  // namespace tensorbus::python

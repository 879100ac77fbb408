#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <tensorbus/dlpack.hpp>

/// DLPack's managed tensors, as the capsules in which Python passes them.
namespace tensorbus::python {

[[nodiscard]] nanobind::object to_capsule(const Tensor& tensor, const DlpackExportOptions& options);
[[nodiscard]] nanobind::object to_legacy_capsule(const Tensor& tensor,
                                                 const DlpackExportOptions& options);

/// Consumes a capsule of either kind.
[[nodiscard]] Tensor from_capsule(nanobind::handle capsule, const std::optional<Stream>& stream);

}  // namespace tensorbus::python

#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <tensorbus/tensor.hpp>
#include <vector>

#include "arguments.hpp"

namespace tensorbus::python {

/// Views a call's many PyTorch tensors without exporting each, and keeps their storages alive.
class TorchViews {
 public:
  /// As for an ArgumentReader. Both must outlive it.
  TorchViews(nanobind::handle tensor_class, nanobind::handle access_to)
      : reader_(tensor_class, access_to) {}

  /// Nothing for a tensor that is in doubt, or is the first on its device: a view follows no
  /// stream, so the caller must export that one, which orders the call after them all.
  [[nodiscard]] std::optional<Tensor> view(nanobind::handle tensor);

 private:
  ArgumentReader reader_;
  std::vector<Device> devices_;
  std::vector<nanobind::object> storages_;
};

}  // namespace tensorbus::python

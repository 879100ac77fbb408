#include "torch_views.hpp"

#include <algorithm>
#include <cstdint>
#include <tensorbus/error.hpp>
#include <utility>

namespace nb = nanobind;

namespace tensorbus::python {
namespace {

/// Python looks up a name that is interned much sooner.
nb::handle intern(const char* name) { return PyUnicode_InternFromString(name); }

/// One past its last byte. PyTorch's strides are never negative.
std::uintptr_t end_of(const Tensor& view) {
  std::int64_t elements = 1;
  for (std::size_t index = 0; index < view.shape().size(); ++index) {
    elements += (view.shape()[index] - 1) * view.strides()[index];
  }
  const std::int64_t bytes = (elements * view.dtype().element_bits() + 7) / 8;
  return reinterpret_cast<std::uintptr_t>(view.data<const void>()) +
         static_cast<std::uintptr_t>(bytes);
}

/// Null if resize_() has left it too short for the view.
nb::object storage_under(nb::handle tensor, const Tensor& view) {
  static const nb::handle untyped_storage = intern("untyped_storage");
  static const nb::handle data_ptr = intern("data_ptr");
  static const nb::handle nbytes = intern("nbytes");
  nb::object storage = tensor.attr(untyped_storage)();
  const auto begin = nb::cast<std::uintptr_t>(storage.attr(data_ptr)());
  const auto bytes = nb::cast<std::uintptr_t>(storage.attr(nbytes)());
  return begin != 0 && end_of(view) <= begin + bytes ? storage : nb::object();
}

}  // namespace

std::optional<Tensor> TorchViews::view(nb::handle tensor) try {
  std::optional<Tensor> view = reader_.read_tensor(tensor);
  if (!view || view->size() == 0) return std::nullopt;
  if (std::ranges::find(devices_, view->device()) == devices_.end()) {
    devices_.push_back(view->device());
    return std::nullopt;
  }
  nb::object storage = storage_under(tensor, *view);
  if (!storage.is_valid()) return std::nullopt;
  storages_.push_back(std::move(storage));
  return view;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace tensorbus::python

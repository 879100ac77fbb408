#include "capsule.hpp"

#include <tensorbus/error.hpp>

#include "interpreter.hpp"

namespace nb = nanobind;

namespace tensorbus::python {
namespace {

template <class Managed>
struct CapsuleNames;

template <>
struct CapsuleNames<DLManagedTensorVersioned> {
  static constexpr const char* fresh = "dltensor_versioned";
  static constexpr const char* used = "used_dltensor_versioned";
};

template <>
struct CapsuleNames<DLManagedTensor> {
  static constexpr const char* fresh = "dltensor";
  static constexpr const char* used = "used_dltensor";
};

/// Null unless the capsule is of this kind and nobody has consumed it.
template <class Managed>
Managed* unconsumed(PyObject* capsule) noexcept {
  const char* name = CapsuleNames<Managed>::fresh;
  return PyCapsule_IsValid(capsule, name) != 0
             ? static_cast<Managed*>(PyCapsule_GetPointer(capsule, name))
             : nullptr;
}

template <class Managed>
nb::object wrap(Managed* managed) {
  PyObject* capsule = PyCapsule_New(managed, CapsuleNames<Managed>::fresh, [](PyObject* dying) {
    if (auto* owned = unconsumed<Managed>(dying)) {
      release_dlpack(owned);
    }
  });
  if (capsule == nullptr) {
    release_dlpack(managed);
    throw nb::python_error();
  }
  return nb::steal(capsule);
}

template <class Managed>
Tensor consume(PyObject* capsule, Managed* managed, const std::optional<Stream>& stream) {
  PyCapsule_SetName(capsule, CapsuleNames<Managed>::used);
  const auto deleter = [managed] { run_foreign_deleter([managed] { release_dlpack(managed); }); };
  return from_dlpack(managed, {.stream = stream, .deleter = deleter});
}

}  // namespace

nb::object to_capsule(const Tensor& tensor, const DlpackExportOptions& options) {
  return wrap(to_dlpack(tensor, options));
}

nb::object to_legacy_capsule(const Tensor& tensor, const DlpackExportOptions& options) {
  return wrap(to_legacy_dlpack(tensor, options));
}

Tensor from_capsule(nb::handle capsule, const std::optional<Stream>& stream) {
  if (auto* managed = unconsumed<DLManagedTensorVersioned>(capsule.ptr())) {
    return consume(capsule.ptr(), managed, stream);
  }
  if (auto* managed = unconsumed<DLManagedTensor>(capsule.ptr())) {
    return consume(capsule.ptr(), managed, stream);
  }
  throw InvalidArgument(
      "this is not a DLPack capsule, or it has been consumed; each can be used only once");
}

}  // namespace tensorbus::python

#include <cstdint>
#include <span>
#include <tensorbus/dlpack.hpp>
#include <tensorbus/fastdeploy.hpp>
#include <tensorbus/tensor.hpp>
#include <utility>

#include "bindings.hpp"
#include "capsule.hpp"
#include "interpreter.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

Shape to_vector(std::span<const std::int64_t> values) { return {values.begin(), values.end()}; }

std::string_view memory_kind_name(const Tensor& tensor) {
  switch (tensor.memory_kind()) {
    case MemoryKind::host: return "host";
    case MemoryKind::pinned: return "pinned";
    case MemoryKind::managed: return "managed";
    case MemoryKind::device: break;
  }
  return "device";
}

std::uintptr_t address_of(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data<const void>());
}

nb::bytes to_bytes(const Tensor& tensor, const std::optional<Stream>& stream) {
  PyObject* created = PyBytes_FromStringAndSize(nullptr, tensor.nbytes());
  if (created == nullptr) {
    throw nb::python_error();
  }
  auto bytes = nb::steal<nb::bytes>(created);
  if (tensor.nbytes() > 0) {
    char* data = PyBytes_AsString(created);
    // Packed elements may leave some bits of the last byte unwritten.
    data[tensor.nbytes() - 1] = 0;
    const WithoutGil released;
    copy(from_blob(data, to_vector(tensor.shape()), tensor.dtype()), tensor, {.stream = stream});
  }
  return bytes;
}

std::uintptr_t buffer_address(nb::handle object) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(object.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    throw nb::python_error();
  }
  const auto address = reinterpret_cast<std::uintptr_t>(buffer.buf);
  PyBuffer_Release(&buffer);
  return address;
}

/// BlobOptions, with what C++ says through the type of the pointer.
struct Blob {
  std::uintptr_t address = 0;
  bool writable = true;
  std::optional<Strides> strides;
  std::string layout;
  std::optional<Device> device;
};

/// The result holds a reference that only its one call gives up, so it can be copied and
/// destroyed without the GIL.
std::function<void(void*)> call_once_with_gil(nb::callable deleter) {
  return [owned = deleter.release()](void* data) {
    run_foreign_deleter([&] { nb::steal(owned)(reinterpret_cast<std::uintptr_t>(data)); });
  };
}

Tensor wrap_blob(const Blob& blob, const Shape& shape, DType dtype,
                 std::optional<nb::callable> deleter) {
  BlobOptions options{.strides = blob.strides, .layout = blob.layout, .device = blob.device};
  if (deleter) {
    options.deleter = call_once_with_gil(std::move(*deleter));
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python passes addresses as integers.
  void* data = reinterpret_cast<void*>(blob.address);
  return blob.writable
             ? from_blob(data, shape, dtype, std::move(options))
             : from_blob(static_cast<const void*>(data), shape, dtype, std::move(options));
}

void bind_tensor(nb::module_& module) {
  nb::class_<DType>(module, "DType")
      .def_static("parse", &DType::parse, "name"_a)
      .def_prop_ro("name", &DType::name)
      .def_prop_ro("element_bits", &DType::element_bits);
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("shape", [](const Tensor& self) { return to_vector(self.shape()); })
      .def_prop_ro("strides", [](const Tensor& self) { return to_vector(self.strides()); })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("memory_kind", &memory_kind_name)
      .def_prop_ro("layout", &Tensor::layout)
      .def_prop_ro("writable", &Tensor::writable)
      .def_prop_ro("size", &Tensor::size)
      .def_prop_ro("nbytes", &Tensor::nbytes)
      .def_prop_ro("is_contiguous", &Tensor::is_contiguous)
      .def_prop_ro("address", &address_of)
      .def("slice", &Tensor::slice, "dimension"_a, "start"_a, "stop"_a, "step"_a)
      .def("select", &Tensor::select, "dimension"_a, "index"_a)
      .def("permute", &Tensor::permute, "order"_a)
      .def("reshape", &Tensor::reshape, "shape"_a)
      .def("view", &Tensor::view, "dtype"_a)
      .def("copy_to", &Tensor::copy_to, "device"_a, "stream"_a.none(), Blocking())
      .def("to_bytes", &to_bytes, "stream"_a.none());
}

void bind_functions(nb::module_& module) {
  nb::class_<Blob>(module, "Blob")
      .def(nb::init<>())
      .def_rw("address", &Blob::address)
      .def_rw("writable", &Blob::writable)
      .def_rw("strides", &Blob::strides)
      .def_rw("layout", &Blob::layout)
      .def_rw("device", &Blob::device);
  module.def("from_blob", &wrap_blob, "blob"_a, "shape"_a, "dtype"_a, "deleter"_a.none(),
             nb::sig("def from_blob(blob: Blob, shape: collections.abc.Sequence[int], dtype: DType,"
                     " deleter: collections.abc.Callable[[int], object] | None) -> Tensor"));
  module.def("buffer_address", &buffer_address, "buffer"_a);
  module.def("fill_bytes", &fill_bytes, "tensor"_a, "value"_a, "stream"_a.none(), Blocking());
  module.def("empty", &empty, "shape"_a, "dtype"_a, "device"_a, Blocking());
  module.def(
      "copy",
      [](const Tensor& destination, const Tensor& source, bool cast,
         const std::optional<Stream>& stream) { copy(destination, source, {cast, stream}); },
      "destination"_a, "source"_a, "cast"_a, "stream"_a.none(), Blocking());
}

void bind_dlpack(nb::module_& module) {
  module.def("from_capsule", &from_capsule, "capsule"_a.none(), "stream"_a.none());
  module.def(
      "to_capsule",
      [](const Tensor& tensor, const std::optional<Stream>& stream, bool copied, bool versioned) {
        return (versioned ? to_capsule : to_legacy_capsule)(tensor, {stream, copied});
      },
      "tensor"_a, "stream"_a.none(), "copied"_a, "versioned"_a);
  module.def(
      "dlpack_device",
      [](const Tensor& tensor) {
        const DlpackDevice device = dlpack_device(tensor);
        return std::pair(device.type, device.index);
      },
      "tensor"_a);
}

void bind_fastdeploy(nb::module_& module) {
  module.def("set_data_ipc", &fastdeploy::set_data_ipc, "tensor"_a, "name"_a, "stream"_a.none(),
             Blocking());
  module.def("share_external_data", &fastdeploy::share_external_data, "name"_a, "shape"_a,
             "dtype"_a, "device"_a, Blocking());
  module.def("unset_data_ipc", &fastdeploy::unset_data_ipc, "name"_a, Blocking());
}

}  // namespace

void bind_tensors(nb::module_& module) {
  bind_tensor(module);
  bind_functions(module);
  bind_dlpack(module);
  bind_fastdeploy(module);
}

}  // namespace tensorbus::python

#include "arguments.hpp"

#include <span>
#include <tensorbus/dlpack.hpp>

namespace nb = nanobind;

namespace tensorbus::python {
namespace {

/// DLPack's DLTensor.
struct Array {
  std::byte* data;
  DlpackDevice device;
  std::int32_t dimensions;
  DType::Code code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

/// DLPack's DLPackExchangeAPI. Its functions give zero, or set a Python error.
struct ExchangeApi {
  std::uint32_t major, minor;
  const void *older, *allocate, *to_managed, *from_managed;
  int (*describe)(void* object, Array* array);
  int (*current_stream)(std::int32_t device_type, std::int32_t index, void** stream);
};

/// Making a str costs more than looking it up.
struct Names {
  static nb::handle intern(const char* name) { return PyUnicode_InternFromString(name); }

  nb::handle native = intern("_native"), check_memory = intern("_check_memory");
  nb::handle is_neg = intern("is_neg"), is_pinned = intern("is_pinned");
  nb::handle data = intern("data"), ptr = intern("ptr"), device_id = intern("device_id");
  nb::handle dtype = intern("dtype"), c_contiguous = intern("_c_contiguous");
};

const Names& names() {
  static const Names interned;
  return interned;
}

bool is_true(nb::handle value) { return value.ptr() == Py_True; }

void check(int status) {
  if (status != 0) throw nb::python_error();
}

void* to_address(nb::handle integer) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python passes addresses as integers.
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(integer));
}

std::optional<Argument> read_integer(nb::handle integer, std::optional<DType> dtype) {
  if (std::int64_t value = 0; nb::try_cast(integer, value)) return Argument::Number{value, dtype};
  if (std::uint64_t value = 0; nb::try_cast(integer, value)) return Argument::Number{value, dtype};
  return std::nullopt;
}

const Tensor& native_of(nb::handle tensor) {
  if (const nb::object check_memory = tensor.attr(names().check_memory); !check_memory.is_none()) {
    check_memory();
  }
  return *nb::inst_ptr<Tensor>(nb::getattr(tensor, names().native));
}

bool is_contiguous(const Array& array) {
  std::int64_t step = 1;
  for (std::int32_t axis = array.dimensions; array.strides != nullptr && axis-- > 0;) {
    if (array.shape[axis] != 1 && array.strides[axis] != step) return false;
    step *= array.shape[axis];
  }
  return true;
}

/// Once resize_(0) has freed a storage, the address of a view is merely its offset.
bool has_memory(nb::handle tensor, const Array& array) {
  constexpr std::uintptr_t beyond_any_offset = std::uintptr_t{1} << 40U;
  if (reinterpret_cast<std::uintptr_t>(array.data) >= beyond_any_offset) return true;
  return to_address(tensor.attr("untyped_storage")().attr("data_ptr")()) != nullptr;
}

bool shows_its_memory(nb::handle tensor, const Array& array) {
  if (array.code == DType::Code::complex && is_true(tensor.attr("is_conj")())) return false;
  return !is_true(tensor.attr(names().is_neg)());
}

}  // namespace

std::optional<Argument> read_number(nb::handle number, DType dtype) {
  if (dtype == boolean) return Argument(PyObject_IsTrue(number.ptr()) == 1);
  if (dtype.code == DType::Code::signed_integer || dtype.code == DType::Code::unsigned_integer) {
    return read_integer(number, dtype);
  }
  return Argument::Number{nb::cast<double>(number), dtype};
}

std::optional<Argument> ArgumentReader::read(nb::handle object) {
  PyObject* pointer = object.ptr();
  if (object.type().is(tensor_class_)) return native_of(object);
  if (PyLong_CheckExact(pointer)) return read_integer(object, std::nullopt);
  if (PyFloat_CheckExact(pointer)) return Argument::Number{PyFloat_AS_DOUBLE(pointer)};
  if (PyBool_Check(pointer)) return Argument::Number{std::int64_t{is_true(object) ? 1 : 0}};
  if (object.is_none()) return Argument(nullptr);
  if (PyBytes_CheckExact(pointer)) {
    const auto bytes = nb::borrow<nb::bytes>(object);
    return Argument(std::span(static_cast<const std::byte*>(bytes.data()), bytes.size()));
  }
  if (object.type().is(nb::type<Tensor>())) return *nb::inst_ptr<Tensor>(object);
  if (object.type().is(nb::type<Argument>())) return *nb::inst_ptr<Argument>(object);
  return read_foreign(object);
}

std::optional<Argument> ArgumentReader::read_foreign(nb::handle object) try {
  const nb::object access = access_to_(object.type());
  if (access.is_none()) return std::nullopt;
  if (PyCapsule_CheckExact(access.ptr())) return read_torch(object, access);
  if (nb::isinstance<CupyAccess>(access)) return read_cupy(object, access);
  return read_number(object, nb::cast<DType>(access));
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  return std::nullopt;
}

/// False if two frameworks have different current streams, which must then be ordered.
template <class Query>
bool ArgumentReader::follow(nb::handle framework, Device device, Query current_stream) {
  if (followed_ == framework.ptr()) return true;
  followed_ = framework.ptr();
  void* handle = current_stream();
  if (!stream_) stream_.emplace(device, handle);
  return stream_->handle() == handle;
}

std::optional<Argument> ArgumentReader::read_torch(nb::handle tensor, nb::handle capsule) {
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  if (api->major != 1 || api->describe == nullptr) return std::nullopt;
  Array array{};
  check(api->describe(tensor.ptr(), &array));
  if (!is_contiguous(array) || !has_memory(tensor, array) || !shows_its_memory(tensor, array)) {
    return std::nullopt;
  }
  const Device device = device_from_dlpack(array.device);
  const auto current_stream = [&] {
    void* handle = nullptr;
    check(api->current_stream(array.device.type, array.device.index, &handle));
    return handle;
  };
  // A non_blocking copy may still be writing pinned memory.
  if (device.is_host() ? is_true(tensor.attr(names().is_pinned)())
                       : !follow(capsule, device, current_stream)) {
    return std::nullopt;
  }
  return Argument::Buffer{array.data + array.byte_offset, device,
                          DType{array.code, array.bits, array.lanes}, true};
}

std::optional<Argument> ArgumentReader::read_cupy(nb::handle array, nb::handle access) {
  const CupyAccess& cupy = *nb::inst_ptr<CupyAccess>(access);
  if (!is_true(nb::getattr(array, names().c_contiguous))) return std::nullopt;
  const nb::object memory = array.attr(names().data);
  const auto index = nb::cast<std::int32_t>(memory.attr(names().device_id));
  if (index < 0) return std::nullopt;
  const Device device = device_from_dlpack({cupy.dlpack_device, index});
  const auto current_stream = [&] {
    return to_address(nb::getattr(cupy.current_stream(index), names().ptr));
  };
  if (!follow(access, device, current_stream)) return std::nullopt;
  const auto dtype = nb::cast<DType>(cupy.parse_dtype(nb::getattr(array, names().dtype)));
  return Argument::Buffer{to_address(nb::getattr(memory, names().ptr)), device, dtype, true};
}

}  // namespace tensorbus::python

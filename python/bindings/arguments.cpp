#include "arguments.hpp"

#include <span>
#include <utility>
#include <vector>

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
  nb::handle shape = intern("shape"), strides = intern("strides");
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

const ExchangeApi& api_in(nb::handle capsule) {
  const void* api = PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api");
  if (api == nullptr) throw nb::python_error();
  return *static_cast<const ExchangeApi*>(api);
}

/// Absent unless the tensor's memory holds what the tensor shows.
std::optional<Array> describe_torch(nb::handle tensor, nb::handle capsule) {
  const ExchangeApi& api = api_in(capsule);
  if (api.major != 1 || api.describe == nullptr) return std::nullopt;
  Array array{};
  check(api.describe(tensor.ptr(), &array));
  if (!has_memory(tensor, array) || !shows_its_memory(tensor, array)) return std::nullopt;
  return array;
}

std::vector<std::int64_t> integers_in(const nb::object& sequence) {
  std::vector<std::int64_t> integers;
  for (const nb::handle item : nb::tuple(sequence))
    integers.push_back(nb::cast<std::int64_t>(item));
  return integers;
}

}  // namespace

// Not by from_blob, which would ask the driver about every pointer.
Tensor borrow_tensor(void* data, DlpackDevice device, DType dtype,
                     std::span<const std::int64_t> shape, const std::int64_t* strides) {
  struct Managed {
    Array array;
    void* context = nullptr;
    void (*deleter)(Managed*) = nullptr;
  } managed{{static_cast<std::byte*>(data), device, static_cast<std::int32_t>(shape.size()),
             dtype.code, dtype.bits, dtype.lanes, shape.data(), strides, 0}};
  return from_dlpack(reinterpret_cast<DLManagedTensor*>(&managed), {.deleter = [] {}});
}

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
  if (PyBytes_Check(pointer)) {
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

bool ArgumentReader::follow_torch(nb::handle capsule, DlpackDevice where, Device device) {
  return follow(capsule, device, [&] {
    void* handle = nullptr;
    check(api_in(capsule).current_stream(where.type, where.index, &handle));
    return handle;
  });
}

bool ArgumentReader::follow_cupy(nb::handle access, std::int32_t index, Device device) {
  return follow(access, device, [&] {
    const nb::object stream = nb::inst_ptr<CupyAccess>(access)->current_stream(index);
    return to_address(nb::getattr(stream, names().ptr));
  });
}

std::optional<Argument> ArgumentReader::read_torch(nb::handle tensor, nb::handle capsule) {
  const std::optional<Array> array = describe_torch(tensor, capsule);
  if (!array || !is_contiguous(*array)) return std::nullopt;
  const Device device = device_from_dlpack(array->device);
  // A non_blocking copy may still be writing pinned memory.
  if (device.is_host() ? is_true(tensor.attr(names().is_pinned)())
                       : !follow_torch(capsule, array->device, device)) {
    return std::nullopt;
  }
  return Argument::Buffer{array->data + array->byte_offset, device,
                          DType{array->code, array->bits, array->lanes}, true};
}

std::optional<Argument> ArgumentReader::read_cupy(nb::handle array, nb::handle access) {
  const CupyAccess& cupy = *nb::inst_ptr<CupyAccess>(access);
  if (!is_true(nb::getattr(array, names().c_contiguous))) return std::nullopt;
  const nb::object memory = array.attr(names().data);
  const auto index = nb::cast<std::int32_t>(memory.attr(names().device_id));
  if (index < 0) return std::nullopt;
  const Device device = device_from_dlpack({cupy.dlpack_device, index});
  if (!follow_cupy(access, index, device)) return std::nullopt;
  const auto dtype = nb::cast<DType>(cupy.parse_dtype(nb::getattr(array, names().dtype)));
  return Argument::Buffer{to_address(nb::getattr(memory, names().ptr)), device, dtype, true};
}

std::optional<Tensor> ArgumentReader::read_tensor(nb::handle object) try {
  if (object.type().is(tensor_class_)) return native_of(object);
  if (object.type().is(nb::type<Tensor>())) return *nb::inst_ptr<Tensor>(object);
  const nb::object access = access_to_(object.type());
  if (PyCapsule_CheckExact(access.ptr())) return view_torch(object, access);
  if (nb::isinstance<CupyAccess>(access)) return view_cupy(object, access);
  return std::nullopt;
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  return std::nullopt;
}

std::optional<Tensor> ArgumentReader::view_torch(nb::handle tensor, nb::handle capsule) {
  const std::optional<Array> array = describe_torch(tensor, capsule);
  if (!array) return std::nullopt;
  Tensor view = borrow_tensor(
      array->data + array->byte_offset, array->device, {array->code, array->bits, array->lanes},
      {array->shape, static_cast<std::size_t>(array->dimensions)}, array->strides);
  const bool ordered = view.device().is_host()
                           ? view.memory_kind() != MemoryKind::pinned
                           : follow_torch(capsule, array->device, view.device());
  return ordered ? std::optional(std::move(view)) : std::nullopt;
}

std::optional<Tensor> ArgumentReader::view_cupy(nb::handle array, nb::handle access) {
  const CupyAccess& cupy = *nb::inst_ptr<CupyAccess>(access);
  const nb::object memory = array.attr(names().data);
  const auto index = nb::cast<std::int32_t>(memory.attr(names().device_id));
  const auto dtype = nb::cast<DType>(cupy.parse_dtype(nb::getattr(array, names().dtype)));
  const std::int64_t item_bytes = dtype.element_bits() / 8;
  if (index < 0 || item_bytes == 0) return std::nullopt;
  Strides strides = integers_in(array.attr(names().strides));
  for (std::int64_t& stride : strides) {
    if (stride % item_bytes != 0) return std::nullopt;
    stride /= item_bytes;
  }
  Tensor view =
      borrow_tensor(to_address(nb::getattr(memory, names().ptr)), {cupy.dlpack_device, index},
                    dtype, integers_in(array.attr(names().shape)), strides.data());
  return follow_cupy(access, index, view.device()) ? std::optional(std::move(view)) : std::nullopt;
}

}  // namespace tensorbus::python

#include "host_array.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "arguments.hpp"

namespace nb = nanobind;

namespace tensorbus::python {
namespace {

using namespace std::string_view_literals;

constexpr DlpackDevice host{1, 0};

/// Not their subclasses, such as a masked array, whose buffers may not tell the whole truth.
bool has_plain_buffer(PyObject* object) {
  constexpr std::array known{"numpy.ndarray"sv, "memoryview"sv, "bytearray"sv, "array.array"sv};
  return std::ranges::find(known, Py_TYPE(object)->tp_name) != known.end();
}

bool is_list(PyObject* object) { return PyList_CheckExact(object) || PyTuple_CheckExact(object); }

std::span<PyObject* const> items_of(PyObject* list) {
  return {PySequence_Fast_ITEMS(list), static_cast<std::size_t>(PySequence_Fast_GET_SIZE(list))};
}

std::optional<DType> dtype_in(const Py_buffer& buffer) {
  const std::string_view format = buffer.format;
  const auto bits = static_cast<std::uint8_t>(buffer.itemsize * 8);
  if (format.size() != 1) return std::nullopt;
  if ("bhilq"sv.find(format) != std::string_view::npos) return DType{int8.code, bits};
  if ("BHILQ"sv.find(format) != std::string_view::npos) return DType{uint8.code, bits};
  if (format == "?") return boolean;
  if ("efd"sv.find(format) != std::string_view::npos) return DType{float32.code, bits};
  return std::nullopt;
}

}  // namespace

HostArray::~HostArray() {
  if (buffer_) PyBuffer_Release(&*buffer_);
}

bool HostArray::take_buffer(nb::handle object) {
  if (!has_plain_buffer(object.ptr())) return false;
  if (PyObject_GetBuffer(object.ptr(), &buffer_.emplace(), PyBUF_RECORDS_RO) == 0) return true;
  buffer_.reset();
  PyErr_Clear();
  return false;
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): take_buffer() has filled it.
std::optional<std::span<const std::byte>> HostArray::read_bytes(nb::handle object) {
  if (PyBytes_CheckExact(object.ptr())) {
    const auto size = static_cast<std::size_t>(PyBytes_GET_SIZE(object.ptr()));
    return std::as_bytes(std::span(PyBytes_AS_STRING(object.ptr()), size));
  }
  if (!take_buffer(object) || !dtype_in(*buffer_) || PyBuffer_IsContiguous(&*buffer_, 'C') == 0) {
    return std::nullopt;
  }
  return std::span(static_cast<const std::byte*>(buffer_->buf),
                   static_cast<std::size_t>(buffer_->len));
}

std::optional<Tensor> HostArray::read_buffer() const {
  const std::optional<DType> dtype = dtype_in(*buffer_);
  std::array<std::int64_t, 6> shape{};
  std::array<std::int64_t, 6> strides{};
  const auto rank = static_cast<std::size_t>(buffer_->ndim);
  if (!dtype || rank > shape.size()) return std::nullopt;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (buffer_->strides[axis] % buffer_->itemsize != 0) return std::nullopt;
    shape.at(axis) = buffer_->shape[axis];
    strides.at(axis) = buffer_->strides[axis] / buffer_->itemsize;
  }
  return borrow_tensor(buffer_->buf, host, *dtype, std::span(shape).first(rank), strides.data());
}

std::optional<Tensor> HostArray::read_array(nb::handle object, bool writable) {
  if (!take_buffer(object) || (writable && buffer_->readonly != 0)) return std::nullopt;
  return read_buffer();
}
// NOLINTEND(bugprone-unchecked-optional-access)

// This runs no Python code, so the list cannot change meanwhile.
bool HostArray::append(std::span<PyObject* const> items) {
  for (PyObject* item : items) {
    if (!PyLong_Check(item)) return false;
    int overflow = 0;
    integers_.push_back(PyLong_AsLongLongAndOverflow(item, &overflow));
    if (overflow != 0) return false;
  }
  return true;
}

std::optional<Tensor> HostArray::read_list(nb::handle list) {
  const std::span<PyObject* const> rows = items_of(list.ptr());
  const bool nested = !rows.empty() && is_list(rows[0]);
  const std::array<std::int64_t, 2> shape{std::ssize(rows),
                                          nested ? std::ssize(items_of(rows[0])) : 1};
  integers_.reserve(static_cast<std::size_t>(shape[0] * shape[1]));
  const auto append_row = [&](PyObject* row) {
    return is_list(row) && std::ssize(items_of(row)) == shape[1] && append(items_of(row));
  };
  if (!(nested ? std::ranges::all_of(rows, append_row) : append(rows))) return std::nullopt;
  return borrow_tensor(integers_.data(), host, int64, std::span(shape).first(nested ? 2 : 1));
}

std::optional<Tensor> HostArray::read_tensor(nb::handle object) {
  return is_list(object.ptr()) ? read_list(object) : read_array(object, false);
}

}  // namespace tensorbus::python

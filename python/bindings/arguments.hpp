// Reads the usual arguments of a launch or a send with no Python frame. _arguments.py and
// _sending.py convert the others.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>
#include <tensorbus/dlpack.hpp>
#include <tensorbus/kernel.hpp>

namespace tensorbus::python {

/// What is needed to read a CuPy array.
struct CupyAccess {
  std::int32_t dlpack_device;
  nanobind::object current_stream;
  nanobind::object parse_dtype;
};

/// Serves one call. It raises no error of its own: what it doubts is left to Python to explain.
class ArgumentReader {
 public:
  /// `access_to(type)` gives a NumPy scalar's DType, PyTorch's exchange capsule, or a CupyAccess.
  ArgumentReader(nanobind::handle tensor_class, nanobind::handle access_to) noexcept
      : tensor_class_(tensor_class), access_to_(access_to) {}

  /// The result may refer to the object.
  [[nodiscard]] std::optional<Argument> read(nanobind::handle object);
  /// A tensor of tensorbus, PyTorch or CuPy, with any strides. The result refers to the object.
  [[nodiscard]] std::optional<Tensor> read_tensor(nanobind::handle object);

  /// The current stream of the framework whose tensors were read.
  [[nodiscard]] const std::optional<Stream>& stream() const noexcept { return stream_; }

 private:
  [[nodiscard]] std::optional<Argument> read_foreign(nanobind::handle object);
  [[nodiscard]] std::optional<Argument> read_torch(nanobind::handle tensor,
                                                   nanobind::handle capsule);
  [[nodiscard]] std::optional<Argument> read_cupy(nanobind::handle array, nanobind::handle access);
  [[nodiscard]] std::optional<Tensor> view_torch(nanobind::handle tensor, nanobind::handle capsule);
  [[nodiscard]] std::optional<Tensor> view_cupy(nanobind::handle array, nanobind::handle access);
  [[nodiscard]] bool follow_torch(nanobind::handle capsule, DlpackDevice where, Device device);
  [[nodiscard]] bool follow_cupy(nanobind::handle access, std::int32_t index, Device device);
  template <class Query>
  [[nodiscard]] bool follow(nanobind::handle framework, Device device, Query current_stream);

  nanobind::handle tensor_class_;
  nanobind::handle access_to_;
  const PyObject* followed_ = nullptr;
  std::optional<Stream> stream_;
};

/// A view that keeps nothing alive and records no event. Null strides are row-major.
[[nodiscard]] Tensor borrow_tensor(void* data, DlpackDevice device, DType dtype,
                                   std::span<const std::int64_t> shape,
                                   const std::int64_t* strides = nullptr);

/// Absent if an integer needs over 64 bits.
[[nodiscard]] std::optional<Argument> read_number(nanobind::handle number, DType dtype);

}  // namespace tensorbus::python

// Reads buffers and lists of integers with no Python frame.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>
#include <tensorbus/tensor.hpp>
#include <vector>

namespace tensorbus::python {

/// Serves one argument of one call, and keeps what its result refers to. What it doubts is left to
/// Python to explain. It needs the GIL to be destroyed.
class HostArray {
 public:
  HostArray() = default;
  ~HostArray();
  HostArray(const HostArray&) = delete;
  HostArray(HostArray&&) = delete;
  HostArray& operator=(const HostArray&) = delete;
  HostArray& operator=(HostArray&&) = delete;

  /// A contiguous buffer.
  [[nodiscard]] std::optional<std::span<const std::byte>> read_bytes(nanobind::handle object);
  /// A buffer of real numbers, with any strides.
  [[nodiscard]] std::optional<Tensor> read_array(nanobind::handle object, bool writable);
  /// Such a buffer, a list of integers, or a list of such lists of one length.
  [[nodiscard]] std::optional<Tensor> read_tensor(nanobind::handle object);

 private:
  [[nodiscard]] bool take_buffer(nanobind::handle object);
  [[nodiscard]] std::optional<Tensor> read_buffer() const;
  [[nodiscard]] std::optional<Tensor> read_list(nanobind::handle list);
  [[nodiscard]] bool append(std::span<PyObject* const> items);

  std::optional<Py_buffer> buffer_;
  std::vector<std::int64_t> integers_;
};

}  // namespace tensorbus::python

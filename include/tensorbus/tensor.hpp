#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tensorbus/api.hpp>
#include <tensorbus/device.hpp>
#include <tensorbus/dtype.hpp>
#include <type_traits>
#include <vector>

namespace tensorbus {

namespace detail {
struct View;
}

using Shape = std::vector<std::int64_t>;
/// Strides count elements. They may be zero or negative.
using Strides = std::vector<std::int64_t>;

enum class MemoryKind : std::uint8_t {
  host,
  /// Host memory that an accelerator reads and writes directly.
  pinned,
  /// An accelerator's memory that its driver moves to whoever touches it.
  managed,
  device,
};

/// A strided view that keeps its memory alive. Copies of it, and views made from it, share that
/// memory.
class TB_API Tensor {
 public:
  [[nodiscard]] std::span<const std::int64_t> shape() const noexcept;
  [[nodiscard]] std::span<const std::int64_t> strides() const noexcept;
  [[nodiscard]] DType dtype() const noexcept;
  [[nodiscard]] Device device() const noexcept;
  [[nodiscard]] MemoryKind memory_kind() const noexcept;
  /// A letter for each dimension, such as "NHWC", or nothing.
  [[nodiscard]] const std::string& layout() const noexcept;
  [[nodiscard]] bool writable() const noexcept;
  /// The number of elements.
  [[nodiscard]] std::int64_t size() const noexcept;
  /// What the elements take when they are contiguous.
  [[nodiscard]] std::int64_t nbytes() const noexcept;
  /// Row-major with no gaps.
  [[nodiscard]] bool is_contiguous() const noexcept;

  /// The first element. T must match the dtype, or be void, and be const unless writable().
  template <class T>
  [[nodiscard]] T* data() const {
    if constexpr (std::is_void_v<T>) {
      return checked_data(std::nullopt, !std::is_const_v<T>);
    } else {
      return static_cast<T*>(checked_data(dtype_of<std::remove_cv_t<T>>, !std::is_const_v<T>));
    }
  }

  /// Indices start, start + step, ... short of stop. Nothing is clamped or wrapped, so a whole
  /// dimension backwards is slice(dimension, length - 1, -1, -1).
  [[nodiscard]] Tensor slice(int dimension, std::int64_t start, std::int64_t stop,
                             std::int64_t step = 1) const;
  /// One index of a dimension, which goes.
  [[nodiscard]] Tensor select(int dimension, std::int64_t index) const;
  [[nodiscard]] Tensor permute(const std::vector<int>& order) const;
  /// One length may be -1. Throws if the strides cannot express the shape: it never copies.
  [[nodiscard]] Tensor reshape(const Shape& shape) const;
  /// The same bytes as another dtype. If the widths differ, the last dimension makes up for it.
  [[nodiscard]] Tensor view(DType dtype) const;

  /// A contiguous copy in new memory, as empty() gives.
  [[nodiscard]] Tensor copy_to(Device device, const std::optional<Stream>& stream = {}) const;

 private:
  friend struct detail::View;
  explicit Tensor(std::shared_ptr<const detail::View> view) noexcept : view_(std::move(view)) {}
  [[nodiscard]] void* checked_data(std::optional<DType> dtype, bool writing) const;

  std::shared_ptr<const detail::View> view_;
};

using Tensors = std::map<std::string, Tensor, std::less<>>;

struct BlobOptions {
  /// Row-major if absent.
  std::optional<Strides> strides{};
  /// A label: one distinct capital letter for each dimension. It follows slices and permutations.
  std::string layout{};
  /// Inferred from the pointer, and checked against it if given.
  std::optional<Device> device{};
  /// Called exactly once: when the last view goes, or before from_blob throws.
  std::function<void(void*)> deleter{};
};

/// Wraps memory that tensorbus did not allocate. A pointer to const gives a read-only tensor.
[[nodiscard]] TB_API Tensor from_blob(void* data, const Shape& shape, DType dtype,
                                      BlobOptions options = {});
[[nodiscard]] TB_API Tensor from_blob(const void* data, const Shape& shape, DType dtype,
                                      BlobOptions options = {});

/// New memory, of unspecified contents, that can always be shared with no copy.
[[nodiscard]] TB_API Tensor empty(const Shape& shape, DType dtype, Device device = {});

struct CopyOptions {
  /// Allows conversion among float32, float16 and bfloat16, rounding to nearest even.
  bool cast = false;
  /// The copy follows the work queued here. If absent, that of the device's default stream.
  std::optional<Stream> stream{};
};

/// Copies between any devices and strides, and returns when the copy has ended.
TB_API void copy(const Tensor& destination, const Tensor& source, const CopyOptions& options = {});

/// Queues the setting of every byte of a contiguous tensor.
TB_API void fill_bytes(const Tensor& tensor, std::uint8_t value,
                       const std::optional<Stream>& stream = {});

}  // namespace tensorbus

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <tensorbus/api.hpp>
#include <tensorbus/device.hpp>
#include <tensorbus/tensor.hpp>

// Only declared, so that any release of dlpack.h can be included beside this header.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace tensorbus {

struct DlpackImportOptions {
  /// The producer's stream. Whoever uses the tensor is ordered after the work queued there so far.
  std::optional<Stream> stream{};
  /// Runs in place of the managed tensor's deleter, for a caller that must take a lock first.
  std::function<void()> deleter{};
};

/// Takes ownership, even when it throws.
[[nodiscard]] TB_API Tensor from_dlpack(DLManagedTensorVersioned* managed,
                                        DlpackImportOptions options = {});
[[nodiscard]] TB_API Tensor from_dlpack(DLManagedTensor* managed, DlpackImportOptions options = {});

struct DlpackExportOptions {
  /// The consumer's stream. It is made to wait for the work that produces the tensor.
  std::optional<Stream> stream{};
  /// Tells the consumer that the tensor was copied for it.
  bool copied = false;
};

/// The caller owns the result. Negative strides are refused, because they abort PyTorch.
[[nodiscard]] TB_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor,
                                                         const DlpackExportOptions& options = {});
/// For consumers older than DLPack 1.0, which cannot be told that a tensor is read-only.
[[nodiscard]] TB_API DLManagedTensor* to_legacy_dlpack(const Tensor& tensor,
                                                       const DlpackExportOptions& options = {});

/// Calls the managed tensor's deleter.
TB_API void release_dlpack(DLManagedTensorVersioned* managed) noexcept;
TB_API void release_dlpack(DLManagedTensor* managed) noexcept;

/// DLPack's DLDevice.
struct DlpackDevice {
  std::int32_t type = 0;
  std::int32_t index = 0;
};

[[nodiscard]] TB_API DlpackDevice dlpack_device(const Tensor& tensor);
[[nodiscard]] TB_API Device device_from_dlpack(DlpackDevice device);

}  // namespace tensorbus

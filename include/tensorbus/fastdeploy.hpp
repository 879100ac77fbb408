#pragma once

#include <optional>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/tensor.hpp>

/// FastDeploy's way of exporting one GPU tensor, so that either side of a deployment can move to
/// tensorbus first. The functions have FastDeploy's names.
namespace tensorbus::fastdeploy {

/// Writes the record for a contiguous tensor that starts a cudaMalloc block, once the work on the
/// stream (if absent, on the device) has ended. The tensor is kept alive until unset_data_ipc.
TB_API void set_data_ipc(const Tensor& tensor, std::string_view name,
                         const std::optional<Stream>& stream = {});

/// Opens the tensor that a record names, writable. The record holds no shape, dtype or device.
[[nodiscard]] TB_API Tensor share_external_data(std::string_view name, const Shape& shape,
                                                DType dtype, Device device);

/// Removes a record, whoever wrote it.
TB_API void unset_data_ipc(std::string_view name);

}  // namespace tensorbus::fastdeploy

#pragma once

#include <array>
#include <optional>
#include <tensorbus/tokens.hpp>

#include "channel/format.hpp"
#include "tensor/view.hpp"

namespace tensorbus {

struct StepLimits {
  std::int64_t batch = 0;
  std::int64_t tokens = 0;
};

/// The arguments of one send, with their shapes and dtypes checked. It only refers to them.
class StepSource {
 public:
  using Member = kernels::tb_column kernels::tb_step_source::*;

  struct Input {
    const char* name;
    const Tensor* tensor;
    Member column;
  };

  StepSource(const Tensor& tokens, const std::optional<Tensor>& counts, const StepOptions& options,
             StepLimits limits);

  [[nodiscard]] const kernels::tb_step_source& columns() const noexcept { return columns_; }
  [[nodiscard]] std::span<const Input> inputs() const noexcept { return {inputs_.data(), count_}; }
  /// What it takes if every token is accepted.
  [[nodiscard]] std::uint64_t most_bytes() const noexcept {
    return kernels::tb_lay_out_step(columns_.most).bytes;
  }

 private:
  void add(const Input& input);
  void add_by_slot(const char* name, const std::optional<Tensor>& tensor, Member column);
  void add_top(const Tensor& tokens, const StepOptions& options);
  void add_stop(const std::variant<bool, Tensor>& stop);

  kernels::tb_step_source columns_{};
  std::array<Input, 7> inputs_{};
  std::size_t count_ = 0;
};

}  // namespace tensorbus

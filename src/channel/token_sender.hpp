#pragma once

#include <memory>

#include "channel/sender.hpp"
#include "channel/step_kernel.hpp"

namespace tensorbus {
namespace detail {

/// The inside of a TokenWriter.
class TokenSender : Immovable {
 public:
  /// Throws unless the limits are sound and a step of that size fits the capacity.
  static void check(const TokenWriterOptions& options);

  TokenSender(std::shared_ptr<Sender> sender, const TokenWriterOptions& options);
  ~TokenSender();

  [[nodiscard]] Sender& sender() const noexcept { return *sender_; }
  bool send(const Tensor& tokens, const std::optional<Tensor>& counts, const StepOptions& options);

 private:
  bool send_from_host(const StepSource& source, const StepOptions& options);
  [[nodiscard]] StepKernel& kernel_on(Backend& backend, Sender::Turn& turn);

  std::shared_ptr<Sender> sender_;
  StepLimits limits_;
  /// The turn guards it.
  std::shared_ptr<StepKernel> kernel_;
  Backend* device_ = nullptr;
};

}  // namespace detail

using detail::TokenSender;

}  // namespace tensorbus

#include <algorithm>

#include "base/limits.hpp"
#include "channel/step_packing.hpp"
#include "channel/token_sender.hpp"

namespace tensorbus {
namespace {

/// The stream may still be writing pinned memory.
void wait_for_pinned(const StepSource& source, const std::optional<Stream>& stream) {
  if (!stream) return;
  const auto is_pinned = [](const StepSource::Input& input) {
    return input.tensor->memory_kind() == MemoryKind::pinned;
  };
  if (std::ranges::none_of(source.inputs(), is_pinned)) return;
  // A capture refuses host values, with a better message than the driver's.
  if (!is_capturing(Backend::of(stream->device()), stream->handle())) stream->synchronize();
}

}  // namespace

void TokenSender::check(const TokenWriterOptions& options) {
  if (options.max_batch < 1 || options.max_batch > limits::step_batch || options.max_tokens < 1 ||
      options.max_tokens > limits::step_tokens) {
    fail<InvalidArgument>("max_batch is {} and max_tokens {}; they go from 1 to {} and to {}",
                          options.max_batch, options.max_tokens, limits::step_batch,
                          limits::step_tokens);
  }
  const auto batch = static_cast<std::uint32_t>(options.max_batch);
  const auto bytes =
      kernels::tb_lay_out_step({batch, batch * static_cast<std::uint32_t>(options.max_tokens)})
          .bytes;
  if (std::cmp_greater(bytes, options.capacity)) {
    fail<InvalidArgument>("a full step needs {} bytes, and its capacity is {}", bytes,
                          options.capacity);
  }
}

TokenSender::TokenSender(std::shared_ptr<Sender> sender, const TokenWriterOptions& options)
    : sender_(std::move(sender)), limits_{options.max_batch, options.max_tokens} {
  if (!options.device || options.device->is_host()) return;
  Sender::Turn turn(*sender_, forever);
  static_cast<void>(kernel_on(Backend::of(*options.device), turn));
}

TokenSender::~TokenSender() {
  if (kernel_) static_cast<void>(outlive_device_work(*device_, std::move(kernel_)));
}

StepKernel& TokenSender::kernel_on(Backend& backend, Sender::Turn& turn) {
  const std::shared_ptr<DeviceCursor>& cursor = turn.on_device(backend);
  if (!kernel_)
    kernel_ = std::make_shared<StepKernel>(cursor, sender_->ring().shape(), limits_.batch);
  device_ = &backend;
  return *kernel_;
}

bool TokenSender::send(const Tensor& tokens, const std::optional<Tensor>& counts,
                       const StepOptions& options) {
  const StepSource source(tokens, counts, options, limits_);
  sender_->check_size(source.most_bytes());
  wait_for_pinned(source, options.stream);
  Backend& backend = *View::of(tokens).storage->backend;
  if (backend.is_host()) return send_from_host(source, options);
  if (options.stream && options.stream->device() != backend.device()) {
    fail<InvalidArgument>("the stream is on {}, and the tokens on {}",
                          options.stream->device().name(), backend.name());
  }
  Sender::Turn turn(*sender_, options.timeout);
  kernel_on(backend, turn).queue(source, options.timeout, stream_on(backend, options.stream));
  return true;
}

bool TokenSender::send_from_host(const StepSource& source, const StepOptions& options) {
  for (const StepSource::Input& input : source.inputs()) {
    const Backend& backend = *View::of(*input.tensor).storage->backend;
    if (backend.is_host()) continue;
    fail<InvalidArgument>("{} is on {}, and the tokens on cpu", input.name, backend.name());
  }
  Sender::Turn turn(*sender_, options.timeout);
  const std::size_t used = pack_step(source.columns(), turn.claim(source.most_bytes()).data());
  return turn.commit(used, TB_CONTENT_STEP, options.stream);
}

bool TokenWriter::send(const Tensor& tokens, const std::optional<Tensor>& counts,
                       const StepOptions& options) const {
  if (!sender_) return true;
  return in_context("send to", sender_->sender().name(),
                    [&] { return sender_->send(tokens, counts, options); });
}

std::uint64_t TokenWriter::dropped() const {
  return sender_ ? sender_->sender().ring().dropped() : 0;
}

void TokenWriter::check() const {
  if (sender_) in_context("channel", sender_->sender().name(), [&] { sender_->sender().check(); });
}

void TokenWriter::close() const {
  if (sender_) in_context("close", sender_->sender().name(), [&] { sender_->sender().close(); });
}

void TokenWriter::abort() const noexcept {
  if (sender_) sender_->sender().abort();
}

}  // namespace tensorbus

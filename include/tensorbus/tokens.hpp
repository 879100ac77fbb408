#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tensorbus/api.hpp>
#include <tensorbus/channel.hpp>
#include <variant>

namespace tensorbus {

namespace detail {
struct ReceivedStep;
class TokenSender;
}  // namespace detail

enum class SlotState : std::uint8_t { running = 0, finished = 1, evicted = 2, preempted = 3 };

struct TokenWriterOptions {
  /// The most slots in a step, and the most tokens for one slot.
  int max_batch = 256;
  int max_tokens = 6;
  /// False gives a writer that does nothing, so that every rank can run the same code.
  bool enabled = true;
  /// Prepares for steps from this device now, so that the first send does not.
  std::optional<Device> device{};
  /// These are WriterOptions'.
  std::int64_t capacity = std::int64_t{1} << 20;
  int readers = 1;
  OnFull on_full = OnFull::block;
};

struct StepOptions {
  /// [batch] integers.
  std::optional<Tensor> request_ids{};
  /// [batch] values of SlotState, as integers or as booleans that mean finished.
  std::optional<Tensor> states{};
  /// Both or neither, with the tokens' shape and then k: the k likeliest tokens in each place, and
  /// their float32 log-probabilities.
  std::optional<Tensor> top_tokens{};
  std::optional<Tensor> top_logprobs{};
  /// A tensor has one element.
  std::variant<bool, Tensor> stop = false;
  /// How long to wait for room. A kernel waits for ten seconds at most.
  Duration timeout = forever;
  /// Where the kernel is queued. For host tensors it means what it does in SendOptions.
  std::optional<Stream> stream{};
};

/// One step of decoding, read in place as a Message is.
class TB_API Step {
 public:
  [[nodiscard]] std::uint64_t sequence() const noexcept;
  [[nodiscard]] std::uint64_t dropped() const noexcept;
  [[nodiscard]] bool stop() const noexcept;

  /// How many tokens each slot of the batch has accepted.
  [[nodiscard]] std::span<const std::int32_t> counts() const;
  /// With no slot, those of every slot, end to end.
  [[nodiscard]] std::span<const std::int32_t> tokens(std::optional<std::size_t> slot = {}) const;

  /// Absent if they were not sent.
  [[nodiscard]] std::optional<std::span<const std::int64_t>> request_ids() const;
  [[nodiscard]] std::optional<std::span<const SlotState>> states() const;

  /// Zero if none were sent. These two have that many values for each of tokens(slot).
  [[nodiscard]] std::size_t top_k() const noexcept;
  [[nodiscard]] std::span<const std::int32_t> top_tokens(
      std::optional<std::size_t> slot = {}) const;
  [[nodiscard]] std::span<const float> top_logprobs(std::optional<std::size_t> slot = {}) const;

 private:
  friend class TokenReader;
  explicit Step(std::shared_ptr<const detail::ReceivedStep> step) noexcept
      : step_(std::move(step)) {}

  std::shared_ptr<const detail::ReceivedStep> step_;
};

/// A Writer of steps.
class TB_API TokenWriter {
 public:
  /// Sends the first counts[slot] of each row of tokens[batch, width]. With no counts it sends
  /// whole rows, and tokens[batch] has one in each. Tensors may be strided, and of any integer
  /// type.
  ///
  /// False if the step was dropped. If the tokens are on an accelerator, it queues one kernel and
  /// returns true: a drop then shows in dropped(), and a full ring or a bad value ends the channel.
  bool send(const Tensor& tokens, const std::optional<Tensor>& counts = {},
            const StepOptions& options = {}) const;

  [[nodiscard]] bool enabled() const noexcept { return sender_ != nullptr; }
  [[nodiscard]] std::uint64_t dropped() const;
  void check() const;
  void close() const;
  void abort() const noexcept;

 private:
  friend class Bus;
  explicit TokenWriter(std::shared_ptr<detail::TokenSender> sender) noexcept
      : sender_(std::move(sender)) {}

  std::shared_ptr<detail::TokenSender> sender_;
};

/// A Reader of steps.
class TB_API TokenReader {
 public:
  [[nodiscard]] Step receive(Duration timeout = forever) const;
  [[nodiscard]] std::optional<Step> try_receive() const;
  [[nodiscard]] int descriptor() const;
  [[nodiscard]] std::uint64_t dropped() const;
  void close() const;

 private:
  friend class Bus;
  friend class RemoteBus;
  explicit TokenReader(std::shared_ptr<detail::Receiver> receiver) noexcept
      : receiver_(std::move(receiver)) {}

  std::shared_ptr<detail::Receiver> receiver_;
};

}  // namespace tensorbus

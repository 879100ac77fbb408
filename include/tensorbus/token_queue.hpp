#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <tensorbus/api.hpp>
#include <tensorbus/tokens.hpp>
#include <variant>
#include <vector>

/// The System V queues that carry FastDeploy's and PaddleNLP's tokens, so that an engine and its
/// front end can move to token streams one at a time.
namespace tensorbus::fastdeploy {

enum class KeyScheme : std::uint8_t {
  /// Uses the id's low 8 bits.
  ftok,
  /// That of newer FastDeploy, which uses its low 20 bits.
  custom_ftok,
};

struct KeyOptions {
  /// If absent, $INFERENCE_MSG_QUEUE_ID, else 1.
  std::optional<std::int32_t> id{};
  KeyScheme scheme = KeyScheme::ftok;
};

/// The path is the other side's working directory, or /dev/shm for FastDeploy's plain queue.
[[nodiscard]] TB_API std::int32_t queue_key(const std::filesystem::path& path,
                                            const KeyOptions& options = {});

/// Removes a queue and its messages, which nothing else does. Both ends then throw Closed. False if
/// there was none.
TB_API bool remove_queue(std::int32_t key);

enum class QueueFormat : std::uint8_t {
  /// 256 slots of 6 tokens, and reschedule messages between them.
  speculative,
  /// 512 slots of one token.
  plain,
  plain_256,
};

struct QueueWriterOptions {
  QueueFormat format = QueueFormat::speculative;
  /// False gives a writer that does nothing, so that every rank can run the same code.
  bool enabled = true;
  /// Marks each message. If absent, $INFERENCE_MSG_ID, else 1.
  std::optional<std::int32_t> message_id{};
};

/// The fields are those of StepOptions, but a message cannot say that a slot has finished.
struct QueueSendOptions {
  std::optional<Tensor> states{};
  std::variant<bool, Tensor> stop = false;
  Duration timeout = forever;
  /// Where the tensors are being written.
  std::optional<Stream> stream{};
};

/// Any thread may use it. It holds nothing, so there is nothing to close.
class TB_API QueueWriter {
 public:
  /// Creates the queue if need be, and discards what an earlier run left in it.
  explicit QueueWriter(std::int32_t key, const QueueWriterOptions& options = {});

  /// As TokenWriter::send, but it copies device tensors to the host and waits for them. A count, or
  /// a plain token, may also be a mark: -1 for nothing, -3 for evicted or -9 for preempted.
  void send(const Tensor& tokens, const std::optional<Tensor>& counts = {},
            const QueueSendOptions& options = {}) const;
  /// Sends each slot's state, and no tokens.
  void reschedule(std::span<const SlotState> states, Duration timeout = forever) const;

  [[nodiscard]] bool enabled() const noexcept { return queue_ >= 0; }
  /// How many messages of an earlier run it found.
  [[nodiscard]] std::uint64_t discarded() const noexcept { return discarded_; }

 private:
  std::int32_t key_;
  QueueFormat format_;
  std::int32_t message_id_;
  int queue_ = -1;
  std::uint64_t discarded_ = 0;
};

/// One message. Its vectors have an element for each slot of the batch.
struct QueueStep {
  std::vector<std::vector<std::int32_t>> tokens{};
  std::vector<SlotState> states{};
  bool stop = false;
  std::int32_t message_id = 1;
};

/// Any thread may use it. Each message goes to only one of a queue's readers.
class TB_API QueueReader {
 public:
  /// Creates the queue if need be.
  explicit QueueReader(std::int32_t key, QueueFormat format = QueueFormat::speculative);

  /// Throws Corrupt for a message that does not fit the format, and the next call goes on after it.
  [[nodiscard]] QueueStep receive(Duration timeout = forever) const;

 private:
  std::int32_t key_;
  QueueFormat format_;
  int queue_;
};

}  // namespace tensorbus::fastdeploy

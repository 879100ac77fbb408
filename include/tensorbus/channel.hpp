#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/snapshot.hpp>
#include <tensorbus/tensor.hpp>
#include <tensorbus/wait.hpp>

namespace tensorbus {

namespace detail {
struct Claimed;
struct Delivery;
class Receiver;
class Sender;
}  // namespace detail

/// What a writer does with a message that the slowest reader has left no room for.
enum class OnFull : std::uint8_t {
  /// Waits, and throws Timeout.
  block,
  /// Drops it for every reader, and tells them.
  drop,
};

struct WriterOptions {
  /// The bytes that may be in flight, and so the most in one message.
  std::int64_t capacity = std::int64_t{1} << 20;
  /// Each gets every message, including those sent before it came.
  int readers = 1;
  OnFull on_full = OnFull::block;
};

struct ReaderOptions {
  int index = 0;
  /// Covers waiting for the channel, and for the last reader with this index to go.
  Duration timeout = std::chrono::seconds(10);
};

struct SendOptions {
  /// How long to wait for room.
  Duration timeout = forever;
  /// The message, and any sent after it, is delivered once the work queued here has ended.
  std::optional<Stream> stream{};
};

/// A message, read in place. It keeps its room in the ring until it, its copies and its tensors
/// have all gone, and only then counts as consumed.
class TB_API Message {
 public:
  /// Counts from zero, and counts dropped messages too.
  [[nodiscard]] std::uint64_t sequence() const noexcept;
  /// How many messages were dropped just before this one.
  [[nodiscard]] std::uint64_t dropped() const noexcept;

  [[nodiscard]] bool has_tensors() const noexcept;
  /// Throws if it has tensors.
  [[nodiscard]] std::span<const std::byte> bytes() const;
  /// They are read-only. Throws if it has bytes.
  [[nodiscard]] Tensors tensors() const;
  [[nodiscard]] Tensor operator[](std::string_view name) const;

 private:
  friend class Reader;
  explicit Message(std::shared_ptr<const detail::Delivery> delivery) noexcept
      : delivery_(std::move(delivery)) {}

  std::shared_ptr<const detail::Delivery> delivery_;
};

/// Room for the next message, to fill in place. Its destructor aborts it. Until it ends, the
/// writer's other threads wait.
class TB_API Claim {
 public:
  Claim(Claim&&) noexcept;
  Claim& operator=(Claim&&) noexcept;
  ~Claim();

  /// One of these fits what was claimed. Write through neither after commit() or abort().
  [[nodiscard]] std::span<std::byte> bytes() const;
  [[nodiscard]] const Tensors& tensors() const;
  [[nodiscard]] Tensor operator[](std::string_view name) const;

  /// Sends the first `used` bytes, or all of it. False if it was dropped.
  bool commit(std::optional<std::size_t> used = {});
  void abort() noexcept;

 private:
  friend class Writer;
  explicit Claim(std::unique_ptr<detail::Claimed> claimed) noexcept;
  [[nodiscard]] detail::Claimed& claimed() const;

  std::unique_ptr<detail::Claimed> claimed_;
};

/// The sending end of a channel. Its copies are one writer, which any thread may use. The last one
/// closes the channel, or aborts it if an exception is destroying it.
class TB_API Writer {
 public:
  /// False if the message was dropped.
  bool send(std::span<const std::byte> bytes, const SendOptions& options = {}) const;
  bool send(std::string_view bytes, const SendOptions& options = {}) const {
    return send(std::as_bytes(std::span(bytes)), options);
  }
  /// The tensors must be on the host.
  bool send(const Tensors& tensors, const SendOptions& options = {}) const;

  [[nodiscard]] Claim claim(std::size_t bytes, const SendOptions& options = {}) const;
  [[nodiscard]] Claim claim(const TensorSpecs& specs, const SendOptions& options = {}) const;

  /// How many messages have been dropped.
  [[nodiscard]] std::uint64_t dropped() const;
  /// Throws if queued work has failed, which ends the channel. Every send does so too.
  void check() const;

  /// Waits for what is queued on streams. Readers get the rest, and then Closed.
  void close() const;
  /// Readers get what has been delivered, and then PeerDied.
  void abort() const noexcept;

 private:
  friend class Bus;
  explicit Writer(std::shared_ptr<detail::Sender> sender) noexcept : sender_(std::move(sender)) {}

  std::shared_ptr<detail::Sender> sender_;
};

/// One receiving end of a channel. Its copies are one reader, which any thread may use.
class TB_API Reader {
 public:
  /// After the last message it throws Closed, or PeerDied if the writer did not close the channel.
  [[nodiscard]] Message receive(Duration timeout = forever) const;
  /// The same, but it gives nothing where receive() would wait.
  [[nodiscard]] std::optional<Message> try_receive() const;

  /// For poll() and its kind. It is readable whenever a message or the end is waiting, and on rare
  /// occasions besides, so follow it with try_receive(). It lasts as long as the reader.
  [[nodiscard]] int descriptor() const;
  /// How many messages have been dropped, including any after the last that was delivered.
  [[nodiscard]] std::uint64_t dropped() const;

  /// Frees the index, once its messages have gone too. A waiting receive() throws Closed.
  void close() const;

 private:
  friend class Bus;
  friend class RemoteBus;
  explicit Reader(std::shared_ptr<detail::Receiver> receiver) noexcept
      : receiver_(std::move(receiver)) {}

  std::shared_ptr<detail::Receiver> receiver_;
};

}  // namespace tensorbus

#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "channel/courier.hpp"
#include "channel/device_cursor.hpp"
#include "channel/ring.hpp"
#include "keeper/watcher.hpp"
#include "os/fork.hpp"

namespace tensorbus {
namespace detail {

/// The inside of a Writer.
class Sender : Immovable {
 public:
  /// The watcher keeps the session's heartbeat going.
  Sender(std::string name, const WriterOptions& options, bool has_steps,
         std::shared_ptr<keeper::Watcher> watcher);
  ~Sender();

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] const Ring& ring() const;
  void check() const;
  void close();
  void abort() noexcept;

  /// One thread's use of the cursor. Nothing is sent unless it commits.
  class Turn : Immovable {
   public:
    Turn(Sender& sender, Duration timeout);
    ~Turn();

    /// Waits for room. A message that is to be dropped gets memory of its own.
    [[nodiscard]] std::span<std::byte> claim(std::size_t bytes);
    /// False if it was dropped.
    bool commit(std::size_t used, std::uint32_t content, const std::optional<Stream>& stream);

    /// While the user fills a claim, close() does not wait for it.
    void lend() noexcept;
    void take_back();
    /// Keeps the memory that claim() gave.
    [[nodiscard]] std::shared_ptr<const void> memory() const;

    /// Moves the cursor to the device, on first use.
    [[nodiscard]] const std::shared_ptr<DeviceCursor>& on_device(Backend& backend);

   private:
    Sender& sender_;
    Duration timeout_{};
    std::size_t claimed_ = 0;
    std::shared_ptr<std::vector<std::byte>> discarded_;
    bool lent_ = false;
  };

  void check_size(std::uint64_t bytes) const;

 private:
  enum class Use : std::uint8_t { free, sending, lent, ended };

  [[nodiscard]] bool try_take_turn();
  /// Gives what is left of the timeout.
  [[nodiscard]] Duration wait_for_turn(Duration timeout);
  [[nodiscard]] bool is_held_here() const noexcept;
  /// Gives the slowest reader.
  std::size_t look_for_room(std::size_t bytes);
  void rewind_if_empty(std::size_t bytes);
  [[nodiscard]] bool wait_for_room(std::size_t bytes, Duration timeout);
  [[nodiscard]] std::unique_ptr<Event> event_after(const std::optional<Stream>& stream);
  /// Waits for a send under way. False if it had been done before.
  bool stop_sending();

  std::string name_;
  Ring ring_;
  std::shared_ptr<keeper::Watcher> watcher_;
  os::Birthplace birthplace_;
  int exceptions_ = std::uncaught_exceptions();
  std::atomic<Use> use_{Use::free};
  /// The thread that has the turn. Any wait or long copy may run a signal handler on it, which
  /// must not wait for that turn.
  std::atomic<std::thread::id> holder_;
  std::atomic<bool> ending_{false};
  // The turn guards the rest.
  kernels::tb_ring_cursor cursor_{};
  std::uint64_t next_rewind_ = 0;
  std::optional<Courier> courier_;
  std::shared_ptr<DeviceCursor> device_;
};

}  // namespace detail

using detail::Sender;

}  // namespace tensorbus

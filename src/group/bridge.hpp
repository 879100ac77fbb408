#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "group/far_rank.hpp"
#include "net/background.hpp"
#include "os/socket.hpp"

namespace tensorbus::group {

/// One rank's links to every rank on another host. Any thread may use it. A thread that waits for
/// those ranks drives it; otherwise its own thread does, so they are served while this one
/// computes.
class Bridge final : public net::Background {
 public:
  using Wires = std::map<int, std::unique_ptr<Wire>>;
  /// By rank of the whole group.
  using Awaited = std::vector<std::pair<int, std::shared_ptr<const Reply>>>;

  /// The wires are of that port.
  Bridge(Dealings dealings, std::shared_ptr<net::Port> port, Wires wires, bool is_crowded);
  ~Bridge() override { stop(); }

  /// Hosts that share this machine, as containers do, have more ranks than it has cores.
  [[nodiscard]] bool is_crowded() const noexcept { return is_crowded_; }

  /// The bytes must not change until the rank has shown that it has them.
  void mirror(int rank, const Head& head, std::span<const std::byte> bytes,
              const Memory& owner) noexcept;
  [[nodiscard]] std::shared_ptr<const Reply> ask(int rank, std::string question);
  [[nodiscard]] std::size_t count_awaited(int rank);
  /// Once these have come, so have the answers to all questions so far.
  [[nodiscard]] Awaited last_awaited();
  /// The first refusal since this was last called.
  [[nodiscard]] std::shared_ptr<const Reply> take_refusal();

  /// Does what there is to do, on the caller's thread. False if that was nothing.
  bool drive() noexcept;
  /// The caller stops driving, and is about to sleep.
  void hand_back() noexcept;

  /// Passes on a failure at once, for a process that may be about to end.
  void tell_of_failure() noexcept;
  /// Waits, for a few seconds at most, until those ranks have dealt with all that was sent to them.
  void flush(std::span<const int> ranks) noexcept;
  /// Flushes, says goodbye, and closes every link.
  void stop() noexcept override;

 private:
  void run();
  /// These need the mutex.
  bool advance();
  void listen();
  void wake() const noexcept;

  Dealings dealings_;
  bool is_crowded_;
  os::Birthplace birthplace_;
  os::Pipe alarm_ = os::create_socket_pair();
  /// Some other thread has driven it since its own last looked.
  std::atomic<bool> is_driven_{false};
  /// Its own thread sleeps until UCX has an event.
  std::atomic<bool> is_armed_{false};
  std::once_flag leaving_;
  /// Guards the rest, and all use of UCX. The service, which runs under it, may record a failure.
  std::recursive_mutex mutex_;
  bool has_left_ = false;
  bool has_told_of_failure_ = false;
  std::shared_ptr<net::Port> port_;
  std::map<int, FarRank> ranks_;
  std::thread thread_;
};

}  // namespace tensorbus::group

#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "channel/ring.hpp"
#include "device/event.hpp"

namespace tensorbus {

/// A thread that announces messages once their streams have reached them. Readers take messages in
/// order, so later ones wait behind these by themselves.
class Courier : Immovable {
 public:
  explicit Courier(const Ring& ring);
  /// Abandons whatever is still waiting.
  ~Courier();

  void announce_after(std::unique_ptr<Event> event, std::uint64_t message);
  /// Yields to Ctrl-C.
  void drain() const;

 private:
  struct Parcel {
    std::unique_ptr<Event> event;
    std::uint64_t message;
  };

  void run();
  void deliver(const Parcel& parcel);

  const Ring& ring_;
  std::mutex mutex_;
  std::condition_variable arrival_;
  std::deque<Parcel> parcels_;
  std::atomic<std::size_t> undelivered_{0};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace tensorbus

#include "os/reaper.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <mutex>

#include "base/settings.hpp"
#include "os/fork.hpp"
#include "os/threads.hpp"

namespace tensorbus::os {
namespace {

using namespace std::chrono_literals;

struct Item {
  std::function<bool()> ready;
  std::shared_ptr<const void> object;
};

void leak(std::shared_ptr<const void> object) noexcept {
  static_cast<void>(new (std::nothrow) std::shared_ptr<const void>(std::move(object)));
}

bool is_finished(Item& item) noexcept {
  try {
    return item.ready();
  } catch (const std::exception& error) {
    log(error.what());
    leak(std::move(item.object));
    return true;
  }
}

class Reaper {
 public:
  /// A forked child gets a new one, and leaves its parent's items alone.
  static Reaper& instance() {
    static Reaper* reaper = nullptr;
    const ProcessLock lock;
    if (reaper == nullptr) static_cast<void>(std::atexit([] { instance().stop(); }));
    if (reaper == nullptr || !reaper->birthplace_.is_this_process()) reaper = new Reaper;
    return *reaper;
  }

  /// Takes the item's contents, unless it throws.
  void add(Item& item) {
    const std::scoped_lock lock(mutex_);
    if (!running_ && !stopped_) {
      start_thread("tb-release", [this] { run(); }).detach();
      running_ = true;
    }
    arrived_.push_back(std::move(item));
    wake_.notify_one();
  }

  void flush(Deadline deadline) {
    std::unique_lock lock(mutex_);
    // The pass under way may have looked before this call, so it does not count.
    const std::uint64_t target = idle_passes_ + 2;
    lock.unlock();
    poll_until(deadline, [&] {
      const std::scoped_lock held(mutex_);
      wake_.notify_one();
      return !running_ || idle_passes_ >= target;
    });
  }

 private:
  // Drivers tear themselves down at exit, and must not be called meanwhile.
  void stop() {
    std::unique_lock lock(mutex_);
    stopped_ = true;
    wake_.notify_all();
    ended_.wait_for(lock, 5s, [this] { return !running_; });
  }

  void run() {
    std::unique_lock lock(mutex_);
    for (std::chrono::microseconds pause = 50us; !stopped_;) {
      if (!arrived_.empty()) pause = 50us;
      waiting_.splice(waiting_.end(), arrived_);
      if (waiting_.empty()) break;
      lock.unlock();
      const bool released = waiting_.remove_if(is_finished) > 0;
      lock.lock();
      if (released || !arrived_.empty()) continue;
      ++idle_passes_;
      wake_.wait_for(lock, pause);
      pause = std::min<std::chrono::microseconds>(pause * 2, 50ms);
    }
    running_ = false;
    ended_.notify_all();
  }

  Birthplace birthplace_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable ended_;
  std::list<Item> arrived_;
  std::list<Item> waiting_;  // only the thread touches this
  std::uint64_t idle_passes_ = 0;
  bool running_ = false;
  bool stopped_ = false;
};

}  // namespace

void release_when(std::function<bool()> ready, std::shared_ptr<const void> object) noexcept {
  Item item{std::move(ready), std::move(object)};
  try {
    Reaper::instance().add(item);
  } catch (const std::exception& error) {
    log(error.what());
    leak(std::move(item.object));
  }
}

void flush_releases(Deadline deadline) { Reaper::instance().flush(deadline); }

}  // namespace tensorbus::os

#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "base/deadline.hpp"
#include "device/event.hpp"
#include "group/range_table.hpp"
#include "group/semaphores.hpp"

namespace tensorbus::group {

/// A thread that stands between a group's failure and one rank's device. It records what kernels
/// report and what streams wait for in vain, and after any failure it releases both.
class Watchdog : Immovable {
 public:
  Watchdog(Roster roster, Backend& backend, const RangeTable& ranges);
  ~Watchdog();

  /// At its address on the device.
  [[nodiscard]] gpu::detail::Control* control() const noexcept;

  void watch(std::weak_ptr<const Semaphores> semaphores);
  /// The group fails unless the event is done by then.
  void limit(std::shared_ptr<const Event> event, Deadline deadline);
  /// Records a kernel's fault, if there is one, without waiting for the thread to.
  void collect_fault() const noexcept;

 private:
  struct Limit {
    std::shared_ptr<const Event> event;
    Deadline deadline;
  };
  using Watched = std::vector<std::shared_ptr<const Semaphores>>;

  void run() noexcept;
  void look(const Watched& watched);
  [[nodiscard]] bool is_overdue();
  [[nodiscard]] gpu::detail::Control& control_on_host() const noexcept;

  Roster roster_;
  const RangeTable& ranges_;
  HostAccess page_;
  std::mutex mutex_;
  std::condition_variable ending_;
  bool ends_ = false;
  std::vector<std::weak_ptr<const Semaphores>> watched_;
  std::vector<Limit> limits_;
  std::thread thread_;
};

}  // namespace tensorbus::group

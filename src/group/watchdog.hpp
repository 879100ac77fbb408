#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/deadline.hpp"
#include "device/event.hpp"
#include "group/range_table.hpp"
#include "group/semaphores.hpp"

namespace tensorbus::group {

/// Stands between a group's failure and one rank's device. It records what kernels report and what
/// streams wait for in vain, and after any failure it releases both. A call of the driver may block
/// behind a waiting stream, so the thread that releases makes none, and has a second run errands.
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

  void end() noexcept;
  void guard() noexcept;
  void look(const Watched& watched);
  void release(const Watched& watched);
  void run_errands() noexcept;
  /// Returns whether one of the rest is overdue.
  [[nodiscard]] bool drop_those_done(std::vector<Limit>& limits) const noexcept;
  [[nodiscard]] gpu::detail::Control& control_on_host() const noexcept;

  Roster roster_;
  const RangeTable& ranges_;
  HostAccess page_;
  std::mutex mutex_;
  /// The mutex guards all from here to the threads.
  std::condition_variable changed_;
  bool ends_ = false;
  bool overdue_ = false;
  /// Once the device has been told, or that has taken too long, streams are released.
  std::optional<Deadline> announcing_;
  bool announced_ = false;
  std::vector<std::weak_ptr<const Semaphores>> watched_;
  std::vector<Limit> limits_;
  std::thread guard_;
  std::thread errands_;
};

}  // namespace tensorbus::group

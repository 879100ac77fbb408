#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "group/range_table.hpp"
#include "group/watchdog.hpp"
#include "memory/queued.hpp"

namespace tensorbus::group {

using Mark = std::shared_ptr<const Event>;

/// The one accelerator that a rank uses in a group, and in all its teams.
class Attachment : Immovable {
 public:
  /// Throws Unsupported if the device lacks something that groups need.
  Attachment(const Roster& roster, Backend& backend);

  [[nodiscard]] Backend& backend() const noexcept { return backend_; }
  [[nodiscard]] Watchdog& watchdog() noexcept { return watchdog_; }
  [[nodiscard]] const std::shared_ptr<RangeTable>& ranges() const noexcept { return ranges_; }

  /// The stream, or else the default one. Throws if it is another device's.
  [[nodiscard]] Queue queue_on(const std::optional<Stream>& stream) const;
  /// Notes the end of a call's work, which fails the group unless it comes within the timeout. Work
  /// that a graph captures has no mark.
  Mark mark(const Queue& queue, Duration timeout = forever);
  /// The last on each stream, of those that may not be done.
  [[nodiscard]] std::vector<Mark> marks();
  /// Waits for them all, unless the group fails first. Throws Timeout, which fails nothing.
  void finish(Duration timeout = forever);
  /// The same, for a rank that leaves. If it cannot wait, the group fails.
  void finish_or_fail() noexcept;

 private:
  Roster roster_;
  Backend& backend_;
  std::shared_ptr<RangeTable> ranges_;
  Watchdog watchdog_;
  std::mutex mutex_;
  /// By thread too, because CUDA has one handle for every thread's own default stream.
  std::map<std::pair<void*, std::thread::id>, Mark> marks_;
};

[[nodiscard]] Venue venue_of(const Queue& queue);

/// For a call that the host carries out. Throws if the stream is capturing, or is late.
void wait_on_host(const Stream& stream, Duration timeout);

}  // namespace tensorbus::group

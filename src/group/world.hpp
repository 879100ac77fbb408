#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "group/exposures.hpp"
#include "group/notice.hpp"
#include "group/regions.hpp"
#include "group/roster.hpp"
#include "os/fork.hpp"
#include "sync/pulse.hpp"

namespace tensorbus::group {

class Attachment;
class Bridge;

/// What the ranks of a group learn before they meet, if they may be on several hosts.
struct Spread {
  /// The id of the whole group's team.
  std::uint64_t team = 0;
  /// By rank. Empty if they were known to share a bus.
  std::vector<int> hosts{};
  /// Where the others reach this host.
  std::string address{};

  [[nodiscard]] int host_of(int rank) const noexcept {
    return hosts.empty() ? 0 : hosts.data()[rank];
  }
};

/// One rank's membership of a whole group, which its teams share.
class World : public Roster, Immovable {
 public:
  /// Takes the rank's seat. The claim is held while this rank thinks the group whole.
  World(std::string name, const Block& block, int rank, int size, os::Descriptor claim,
        Spread spread);
  ~World();

  /// Called once all the seats are taken. The claim serves if the first was not had.
  void start(const keeper::Directory& directory, os::Descriptor claim) noexcept;
  void leave() noexcept;
  /// See Launch.
  void set_blame_file(std::string path) noexcept { blame_file_ = std::move(path); }

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  /// There are more ranks than cores, so spinning only keeps another rank from running.
  [[nodiscard]] bool is_crowded() const noexcept { return crowded_; }
  [[nodiscard]] Notice& notice() const noexcept { return *notice_; }
  [[nodiscard]] Regions& regions() noexcept { return regions_; }

  [[nodiscard]] const Spread& spread() const noexcept { return spread_; }
  [[nodiscard]] bool is_local(int other) const noexcept {
    return spread_.host_of(other) == spread_.host_of(rank());
  }
  /// Null unless some ranks are on other hosts. It is set before the group is first used.
  [[nodiscard]] Bridge* bridge() const noexcept { return bridge_.get(); }
  void set_bridge(std::shared_ptr<Bridge> bridge) noexcept;
  [[nodiscard]] Exposures& exposures() const noexcept { return *exposures_; }

  /// Binds this rank to its accelerator. Throws if it has another.
  [[nodiscard]] Attachment& attach(Backend& backend);
  /// Null until then.
  [[nodiscard]] Attachment* attachment() const noexcept {
    return attachment_.load(std::memory_order_acquire);
  }

  /// Only the group's first failure is kept.
  void record(Cause cause, int rank, int detail = 0) noexcept;
  /// Throws the group's first failure, which is this one if there was none.
  [[noreturn]] void raise(Failure failure);

  /// Throws if this rank has left, or a failure is recorded. It is cheap enough for every call.
  void check() {
    birthplace_.check();
    if (left_.load(std::memory_order_relaxed)) fail_closed();
    if (attachment() != nullptr) collect_fault();
    if (const Failure known = failure(); known.cause != Cause::none) raise(known);
  }
  [[nodiscard]] bool has_left() const noexcept { return left_; }
  [[nodiscard]] bool is_this_process() const noexcept { return birthplace_.is_this_process(); }

 private:
  [[noreturn]] static void fail_closed();
  void collect_fault() const noexcept;
  void release_name() noexcept;
  void tell_launcher() noexcept;

  std::string name_;
  std::shared_ptr<Notice> notice_;
  bool crowded_ = false;
  std::atomic<bool> left_{false};
  std::atomic<bool> raised_{false};
  os::Birthplace birthplace_;
  os::Descriptor claim_;    // guarded by the process lock
  std::string blame_file_;  // likewise
  std::mutex attaching_;
  /// It outlasts the device's work, so that a kernel or a graph that is left waiting is released.
  std::shared_ptr<const void> attachment_owner_;
  std::atomic<Attachment*> attachment_{nullptr};
  Regions regions_;
  std::optional<sync::Pulse> pulse_;
  Spread spread_;
  std::shared_ptr<Exposures> exposures_ = std::make_shared<Exposures>();
  std::shared_ptr<Bridge> bridge_;
};

}  // namespace tensorbus::group

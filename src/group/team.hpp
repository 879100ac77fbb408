#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <tensorbus/group.hpp>
#include <vector>

#include "base/error.hpp"
#include "group/hosts.hpp"
#include "group/world.hpp"

namespace tensorbus {
namespace group {

class Heap;
struct DeviceSide;

/// What one rank makes for a new team, and hands to the others.
struct TeamKit {
  Block block;
  /// The two ends of one socket, which carries descriptors from any rank to any.
  os::SharedDescriptor inbox{};
  os::SharedDescriptor outbox{};

  [[nodiscard]] static TeamKit create(std::size_t size);
  [[nodiscard]] static TeamKit from(std::uint64_t id, std::span<const os::SharedDescriptor> files);
  [[nodiscard]] os::Descriptors descriptors() const { return {block.file, inbox, outbox}; }
};

/// Bytes in the host's memory.
struct Stretch {
  std::byte* data = nullptr;
  std::int64_t bytes = 0;
};

/// Keeps two threads of a rank from using one thing at once.
class Turn : Immovable {
 public:
  Turn(const detail::Team& team, std::atomic<bool>& busy, const char* activity) : busy_(busy) {
    if (busy.exchange(true, std::memory_order_acquire)) fail_busy(team, activity);
  }
  ~Turn() { busy_.store(false, std::memory_order_release); }

 private:
  [[noreturn]] static void fail_busy(const detail::Team& team, const char* activity);

  std::atomic<bool>& busy_;
};

}  // namespace group

namespace detail {

/// The inside of a Group: some ranks of a world, in an order, and the memory that they talk
/// through.
class Team : Immovable {
 public:
  /// What only the holder of the collective turn touches.
  struct Collectives {
    std::atomic<bool> busy{false};
    std::uint64_t step = 0;
    /// This rank posted its last step without waiting for the others.
    bool ahead = false;
    /// Ranks write in each other's trays, and read in their own.
    bool lanes_swapped = false;
    std::unique_ptr<group::Heap> heap;
    std::uint64_t regions_made = 0;
    /// What reshard, a layer above, keeps between its calls.
    std::shared_ptr<void> resharding;
    /// Room for a reduction's operands.
    std::vector<const std::byte*> sources;
    std::vector<std::byte*> destinations;
    /// By host, what is to go with this rank's next post.
    std::vector<group::Stretch> shipments;
  };

  /// This rank's side of its two pipes with another.
  struct Link {
    std::atomic<bool> sending{false};
    std::atomic<bool> receiving{false};
    /// The last that the sender saw of Pipe::read.
    std::int64_t known_read = 0;
  };

  /// The members are ranks of the world. Leaving the whole team leaves the world. The kit is this
  /// host's, and the id is the same on all.
  Team(std::shared_ptr<group::World> world, std::vector<int> members, const group::TeamKit& kit,
       std::uint64_t id, bool whole);
  ~Team();

  [[nodiscard]] static Team& of(const Group& group) noexcept { return *group.team_; }
  [[nodiscard]] static Group handle(std::shared_ptr<Team> team) noexcept {
    return Group(std::move(team));
  }

  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] group::World& world() const noexcept { return *world_; }
  [[nodiscard]] const std::shared_ptr<group::World>& shared_world() const noexcept {
    return world_;
  }
  [[nodiscard]] int world_rank(int rank) const noexcept { return members_.data()[rank]; }
  [[nodiscard]] std::optional<int> rank_of(int world_rank) const noexcept;
  /// The rank that many places after this one, round the team.
  [[nodiscard]] int after(int places) const noexcept {
    return rank_ + places < size_ ? rank_ + places : rank_ + places - size_;
  }

  [[nodiscard]] const group::Hosts& hosts() const noexcept { return hosts_; }
  [[nodiscard]] bool spans_hosts() const noexcept { return spans_hosts_; }
  [[nodiscard]] bool is_local(int rank) const noexcept {
    return !spans_hosts_ || hosts_.of(rank) == hosts_.of(rank_);
  }
  /// Copies parts of the team's memory to the host of a rank that is elsewhere: first the one, and
  /// then the seal, which is a byte or starts with a word.
  void mirror(int rank, group::Stretch part, group::Stretch seal = {}) const noexcept;

  [[nodiscard]] sync::Bell& bell() const noexcept { return header_->bell; }
  [[nodiscard]] group::Slot& slot(int rank, std::uint64_t step) const noexcept {
    return slots_[2 * rank + static_cast<int>(step % 2)];
  }
  [[nodiscard]] group::Tray& tray(int rank) const noexcept { return trays_[rank]; }
  [[nodiscard]] group::Pipe& pipe(int from, int to) const noexcept {
    return pipes_[from * size_ + to];
  }
  [[nodiscard]] Collectives& collectives() noexcept { return collectives_; }
  [[nodiscard]] Link& link(int rank) noexcept { return links_.data()[rank]; }
  /// Made on first use. Throws if this rank uses another device in the group.
  [[nodiscard]] group::DeviceSide& device_side(Backend& backend);

  /// A copy, which stays open if another thread leaves. Throws Closed after that.
  [[nodiscard]] group::TeamKit kit();
  /// Whoever has the lock may send on the socket, and says who is to read it.
  [[nodiscard]] bool try_lock_socket() const noexcept {
    return header_->socket_taken.exchange(1) == 0;
  }
  void unlock_socket() const noexcept { header_->socket_taken = 0; }

  /// The role is what the caller calls that rank.
  void check_rank(int rank, const char* role = "rank") const {
    if (rank < 0 || rank >= size_) fail_rank(rank, role);
  }
  /// Throws Closed if this rank has left.
  void check_open() const;
  /// Also throws the group's failure, if one is recorded.
  void check() {
    world_->check();
    if (closed_.load(std::memory_order_relaxed)) check_open();
  }
  /// Also waits for the device work that this rank has queued in the group, and for its puts to
  /// other hosts.
  void finish_queued(Duration timeout = forever);
  /// As check(), and also looks for deaths.
  void check_everyone();

  [[nodiscard]] bool has_left(int rank) const noexcept;
  void close();

  /// Runs the body, and puts the action and the group's name before any error.
  template <class Body>
  decltype(auto) act(std::string_view action, Body&& body) {
    return in_context(action, world_->name(), std::forward<Body>(body));
  }

 private:
  [[noreturn]] void fail_rank(int rank, const char* role) const;
  void leave();
  void tell_other_hosts_of_leaving() const;

  std::shared_ptr<group::World> world_;
  std::vector<int> members_;
  std::uint64_t id_;
  int size_;
  int rank_;
  bool whole_;
  group::Hosts hosts_;
  bool spans_hosts_;
  std::atomic<bool> closed_{false};
  group::Memory memory_;
  group::TeamHeader* header_;
  group::Slot* slots_;
  group::Tray* trays_;
  group::Pipe* pipes_;
  group::Exposures::Token exposure_;
  Collectives collectives_;
  std::vector<Link> links_;
  /// Guards the next two.
  std::mutex mutex_;
  std::optional<group::TeamKit> kit_;
  std::unique_ptr<group::DeviceSide> device_side_;
};

}  // namespace detail

using detail::Team;

}  // namespace tensorbus

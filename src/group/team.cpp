#include "group/team.hpp"

#include <algorithm>

#include "device/registry.hpp"
#include "group/device_side.hpp"
#include "os/socket.hpp"

namespace tensorbus {
namespace group {

TeamKit TeamKit::create(std::size_t size) {
  os::Pipe socket = os::create_socket_pair();
  return {Block::create(team_bytes(size)), os::share(std::move(socket.read)),
          os::share(std::move(socket.write))};
}

TeamKit TeamKit::from(std::uint64_t id, std::span<const os::SharedDescriptor> files) {
  if (files.size() != 3) fail<Corrupt>("a team came with {} of its 3 descriptors", files.size());
  return {{id, files[0]}, files[1], files[2]};
}

void Turn::fail_busy(const Team& team, const char* activity) {
  team.check_open();  // leaving takes the collective turn for good
  fail<InvalidArgument>(
      "this rank is already {}, in another thread or a signal handler; give each thread a team of "
      "its own",
      activity);
}

}  // namespace group

Team::Team(std::shared_ptr<group::World> world, std::vector<int> members, const group::TeamKit& kit,
           bool whole)
    : world_(std::move(world)),
      members_(std::move(members)),
      id_(kit.block.id),
      size_(static_cast<int>(members_.size())),
      rank_(rank_of(world_->rank()).value()),
      whole_(whole),
      memory_(kit.block.map(group::team_bytes(members_.size()))),
      header_(reinterpret_cast<group::TeamHeader*>(memory_.get())),
      slots_(reinterpret_cast<group::Slot*>(header_ + 1)),
      trays_(reinterpret_cast<group::Tray*>(slots_ + 2 * size_)),
      pipes_(reinterpret_cast<group::Pipe*>(trays_ + size_)),
      links_(members_.size()),
      kit_(kit) {
  collectives_.heap = std::make_unique<group::Heap>(host_backend());
  collectives_.sources.resize(members_.size());
  collectives_.destinations.resize(members_.size());
  header_->left.data()[rank_] = 0;  // another process may have had this rank, and given up joining
}

Team::~Team() { leave(); }

std::optional<int> Team::rank_of(int world_rank) const noexcept {
  const auto at = std::ranges::find(members_, world_rank);
  if (at == members_.end()) return std::nullopt;
  return static_cast<int>(at - members_.begin());
}

group::TeamKit Team::kit() {
  const std::scoped_lock lock(mutex_);
  if (!kit_) check_open();
  return kit_.value();
}

group::DeviceSide& Team::device_side(Backend& backend) {
  group::Attachment& attachment = world_->attach(backend);
  const std::scoped_lock lock(mutex_);
  if (device_side_) return *device_side_;
  if (!kit_) check_open();
  const auto semaphores =
      std::make_shared<const group::Semaphores>(backend, kit_.value().block, members_, rank_);
  attachment.watchdog().watch(semaphores);
  const std::vector<group::DeviceSide::End> ends(members_.size());
  device_side_ = std::make_unique<group::DeviceSide>(
      group::DeviceSide{attachment,
                        group::lasting(backend, semaphores),
                        {.heap = std::make_unique<group::Heap>(backend)},
                        ends,
                        ends});
  return *device_side_;
}

void Team::check_open() const {
  if (!closed_ && !world_->has_left()) return;
  fail<Closed>("this rank has left the {}", world_->has_left() ? "group" : "team");
}

void Team::finish_queued(Duration timeout) {
  check();
  if (world_->attachment() == nullptr) return;
  world_->attachment()->finish(timeout);
  check();
}

void Team::check_everyone() {
  check();
  const group::Failure failure = world_->find_failure();
  if (failure.cause != group::Cause::none) world_->raise(failure);
}

bool Team::has_left(int rank) const noexcept {
  return group::has_left(*header_, rank, world_->seat(world_rank(rank)));
}

void Team::close() {
  if (!world_->is_this_process()) return;
  if (whole_) world_->leave();
  leave();
}

void Team::leave() {
  if (closed_.exchange(true)) return;
  std::unique_lock lock(mutex_);
  kit_.reset();
  group::DeviceSide* side = device_side_.get();
  lock.unlock();
  if (side != nullptr) side->attachment.finish_or_fail();
  header_->left.data()[rank_].store(1, std::memory_order_release);  // Release: "left"
  bell().ring();
  world_->regions().end_team(id_);
  // If another thread is in a call, these go with the last handle.
  if (collectives_.busy.exchange(true)) return;
  collectives_.heap.reset();
  collectives_.resharding.reset();
  // A kernel may yet be launched with this team's handle.
  if (side != nullptr) side->collectives = {.kernel_sync = side->collectives.kernel_sync};
}

void Team::fail_rank(int rank, const char* role) const {
  fail<InvalidArgument>("{} {} is out of range: the ranks are 0 to {}", role, rank, size_ - 1);
}

}  // namespace tensorbus

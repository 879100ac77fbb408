#include "group/team.hpp"

#include <algorithm>
#include <cstring>

#include "device/registry.hpp"
#include "group/bridge.hpp"
#include "group/device_side.hpp"
#include "group/far_access.hpp"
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

namespace {

Hosts hosts_of(const World& world, std::vector<int> members) {
  for (int& member : members) member = world.spread().host_of(member);
  return Hosts(members);
}

}  // namespace
}  // namespace group

Team::Team(std::shared_ptr<group::World> world, std::vector<int> members, const group::TeamKit& kit,
           std::uint64_t id, bool whole)
    : world_(std::move(world)),
      members_(std::move(members)),
      id_(id),
      size_(static_cast<int>(members_.size())),
      rank_(rank_of(world_->rank()).value()),
      whole_(whole),
      hosts_(group::hosts_of(*world_, members_)),
      spans_hosts_(hosts_.count() > 1),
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
  if (!spans_hosts_) return;
  collectives_.shipments.resize(static_cast<std::size_t>(hosts_.count()));
  exposure_ =
      world_->exposures().add(id_, {&host_backend(), memory_, group::team_bytes(members_.size())});
}

Team::~Team() { leave(); }

std::optional<int> Team::rank_of(int world_rank) const noexcept {
  const auto at = std::ranges::find(members_, world_rank);
  if (at == members_.end()) return std::nullopt;
  return static_cast<int>(at - members_.begin());
}

void Team::mirror(int rank, group::Stretch part, group::Stretch seal) const noexcept {
  group::Head head{.object = id_, .offset = part.bytes > 0 ? part.data - memory_.get() : 0};
  if (seal.bytes > 0) {
    head.seal = {seal.data - memory_.get(), seal.bytes};
    std::memcpy(head.seal.contents.data(), seal.data, static_cast<std::size_t>(seal.bytes));
  }
  world_->bridge()->mirror(world_rank(rank), head,
                           {part.data, static_cast<std::size_t>(part.bytes)}, memory_);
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
  if (spans_hosts_) group::finish_far_puts(*this, timeout);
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
  if (spans_hosts_ && world_->bridge() != nullptr && !world_->has_left())
    tell_other_hosts_of_leaving();
  world_->regions().end_team(id_);
  // If another thread is in a call, these go with the last handle.
  if (collectives_.busy.exchange(true)) return;
  collectives_.heap.reset();
  collectives_.resharding.reset();
  // A kernel may yet be launched with this team's handle.
  if (side != nullptr) side->collectives = {.kernel_sync = side->collectives.kernel_sync};
}

// A rank that hears of it first must not find that a neighbour's message is still on its way.
void Team::tell_other_hosts_of_leaving() const {
  std::vector<int> far;
  std::ranges::copy_if(members_, std::back_inserter(far),
                       [&](int member) { return !world_->is_local(member); });
  world_->bridge()->flush(far);
  for (const int member : far) {
    mirror(*rank_of(member), {}, {reinterpret_cast<std::byte*>(&header_->left.data()[rank_]), 1});
  }
}

void Team::fail_rank(int rank, const char* role) const {
  fail<InvalidArgument>("{} {} is out of range: the ranks are 0 to {}", role, rank, size_ - 1);
}

}  // namespace tensorbus

#include "group/world.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "group/attachment.hpp"
#include "group/bridge.hpp"

namespace tensorbus::group {
namespace {

/// The process lock guards the set.
std::set<World*>& open_worlds() {
  static auto* const worlds = new std::set<World*>;
  return *worlds;
}

/// A process that exits without closing its groups has left them, not died. This runs after the
/// program's exit handlers and destructors, which may still use them.
__attribute__((destructor)) void vacate_all() {
  const os::ProcessLock lock;
  for (const World* world : open_worlds()) {
    if (world->is_this_process()) world->vacate();
  }
}

void note_cores(Seat& seat) noexcept {
  if (::sched_getaffinity(0, sizeof seat.cores, reinterpret_cast<cpu_set_t*>(&seat.cores)) != 0) {
    seat.cores.fill(UINT64_MAX);
  }
}

}  // namespace

World::World(std::string name, const Block& block, int rank, int size, os::Descriptor claim,
             Spread spread)
    : Roster(block, rank, size),
      name_(std::move(name)),
      notice_(std::make_shared<Notice>(Notice::Contents{
          .name = name_, .group = block.id, .rank = rank, .size = size, .pid = ::getpid()})),
      claim_(std::move(claim)),
      spread_(std::move(spread)) {
  Seat& own = seat(rank);
  note_cores(own);
  own.life.closed = 0;  // another process may have had this rank, and given up
  own.lost = false;
  pulse_.emplace(own.life);
  // The host of the meeting is the first to take a seat.
  const auto is_taken = [](const Seat& other) { return other.taken != 0; };
  if (std::ranges::none_of(std::span(&seat(0), static_cast<std::size_t>(size)), is_taken)) {
    for (int other = 0; other < size; ++other) {
      if (!is_local(other)) seat(other).life.stand_in(true);
    }
  }
  own.taken.store(1, std::memory_order_release);  // Release: "taken"
  const os::ProcessLock lock;
  open_worlds().insert(this);
}

World::~World() {
  leave();
  const os::ProcessLock lock;
  open_worlds().erase(this);
}

void World::start(const keeper::Directory& directory, os::Descriptor claim) noexcept {
  notice_->post(directory);
  log_event(text("joined {} as rank {} of {}", quote(name_), rank(), size()));
  if (claim) {
    const os::ProcessLock lock;
    claim_ = std::move(claim);
  }
  decltype(Seat::cores) all{};
  int ranks = 0;
  for (const Seat& other : std::span(&seat(0), static_cast<std::size_t>(size()))) {
    if (other.taken.load(std::memory_order_acquire) == 0) continue;  // Acquire: "taken"
    ++ranks;
    for (std::size_t word = 0; word < all.size(); ++word) all[word] |= other.cores[word];
  }
  int cores = 0;
  for (const std::uint64_t word : all) cores += std::popcount(word);
  crowded_ = cores < ranks;
}

void World::set_bridge(std::shared_ptr<Bridge> bridge) noexcept { bridge_ = std::move(bridge); }

void World::leave() noexcept {
  if (!is_this_process() || left_.exchange(true)) return;
  if (attachment() != nullptr) attachment()->finish_or_fail();
  release_name();
  notice_->take_down();
  log_event(text("rank {} leaves {}", rank(), quote(name_)));
  if (bridge_) bridge_->stop();
  vacate();
  pulse_.reset();
  regions_.end_all();
}

void World::record(Cause cause, int rank, int detail) noexcept {
  release_name();
  // A rank that has heard of a failure only follows it.
  if (!raised_ && (cause == Cause::aborted || cause == Cause::gave_up) && rank == this->rank()) {
    seat(rank).lost = true;
  }
  keep_first(failure_of(cause, rank, detail));
  notice_->mark_failed();
  if (bridge_) bridge_->tell_of_failure();
}

void World::raise(Failure failure) {
  record(failure.cause, failure.rank, failure.detail);
  raised_ = true;
  tell_launcher();
  throw_failure();
}

Attachment& World::attach(Backend& backend) {
  if (attachment() == nullptr) {
    const std::scoped_lock lock(attaching_);
    if (attachment() == nullptr) {
      const auto made = std::make_shared<Attachment>(*this, backend);
      attachment_owner_ = outlive_device_work(backend, made);
      attachment_.store(made.get(), std::memory_order_release);
    }
  }
  if (&attachment()->backend() != &backend) {
    fail<InvalidArgument>(
        "this rank uses {} in the group, and cannot use {} too; join another group for it",
        attachment()->backend().name(), backend.name());
  }
  return *attachment();
}

void World::collect_fault() const noexcept { attachment()->watchdog().collect_fault(); }

// This rank is likely to exit before the one that it names has.
void World::tell_launcher() noexcept {
  const os::ProcessLock lock;
  if (blame_file_.empty()) return;
  const std::int32_t culprit = failure().rank;
  if (const int file = ::open(blame_file_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC); file >= 0) {
    std::ignore = ::write(file, &culprit, sizeof culprit);
    ::close(file);
  }
  blame_file_.clear();
}

void World::fail_closed() { fail<Closed>("this rank has left the group"); }

void World::release_name() noexcept {
  const os::ProcessLock lock;
  claim_.close();
}

}  // namespace tensorbus::group

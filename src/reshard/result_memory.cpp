#include "reshard/result_memory.hpp"

#include <algorithm>
#include <list>
#include <tensorbus/error.hpp>
#include <utility>

#include "base/limits.hpp"
#include "memory/private_memory.hpp"
#include "os/fork.hpp"

namespace tensorbus::resharding {
namespace {

/// docs/limits.md gives both. Less than the smallest is left to malloc, which reuses it well.
constexpr std::int64_t most_kept = 256 * mebibyte;
constexpr std::int64_t smallest_kept = 2 * mebibyte;

struct Block {
  std::shared_ptr<std::byte> memory;
  std::int64_t bytes;
};

/// A block moves from list to list, so that dropping a result allocates nothing.
using Blocks = std::list<Block>;

}  // namespace

// In each method, what is dropped is declared before the lock, and so is freed after it is
// released.
class ResultMemory::Shelf {
 public:
  /// One block, or none.
  Blocks take(std::int64_t bytes) noexcept {
    Blocks taken;
    const os::ProcessLock lock;
    const auto found = std::ranges::find_if(blocks_, [&](const Block& block) {
      return bytes <= block.bytes && block.bytes - bytes <= bytes / 8;
    });
    if (found == blocks_.end()) return taken;
    bytes_ -= found->bytes;
    taken.splice(taken.end(), blocks_, found);
    return taken;
  }

  void put(Blocks& one) noexcept {
    Blocks dropped;
    const os::ProcessLock lock;
    bytes_ += one.front().bytes;
    blocks_.splice(blocks_.begin(), one);
    while (bytes_ > most_kept) {
      bytes_ -= blocks_.back().bytes;
      dropped.splice(dropped.end(), blocks_, std::prev(blocks_.end()));
    }
  }

  /// False if it was empty.
  bool clear() noexcept {
    Blocks dropped;
    const os::ProcessLock lock;
    dropped.swap(blocks_);
    return std::exchange(bytes_, 0) > 0;
  }

  std::shared_ptr<std::byte> allocate_fresh(Backend& host, std::int64_t bytes) {
    try {
      return allocate_private(host, bytes);
    } catch (const OutOfMemory&) {
      if (!clear()) throw;
    }
    return allocate_private(host, bytes);
  }

 private:
  /// The last dropped comes first. The process lock guards both.
  Blocks blocks_;
  std::int64_t bytes_ = 0;
};

ResultMemory::ResultMemory() : shelf_(std::make_shared<Shelf>()) {}

std::shared_ptr<std::byte> ResultMemory::allocate(Backend& backend, std::int64_t bytes) {
  if (!backend.is_host()) return allocate_private(backend, bytes);
  if (bytes < smallest_kept || bytes > most_kept) return shelf_->allocate_fresh(backend, bytes);
  Blocks one = shelf_->take(bytes);
  if (one.empty()) one.push_back({shelf_->allocate_fresh(backend, bytes), bytes});
  std::byte* const address = one.front().memory.get();
  return {address, [one = std::move(one), home = std::weak_ptr(shelf_)](std::byte*) mutable {
            if (const auto shelf = home.lock()) shelf->put(one);
            one.clear();
          }};
}

}  // namespace tensorbus::resharding

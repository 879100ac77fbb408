#include "group/exposures.hpp"

#include "base/error.hpp"
#include "os/fork.hpp"

namespace tensorbus::group {

std::byte* Exposed::reach(std::int64_t offset, std::int64_t length) const {
  if (offset < 0 || length < 0 || length > bytes - offset) {
    fail<Corrupt>("a rank named {} bytes at {} of {}", length, offset, bytes);
  }
  return memory.get() + offset;
}

// The memory goes after the lock, because it may run the deleter of a user's buffer.
Exposures::Token Exposures::add(std::uint64_t id, Exposed exposed) {
  const std::scoped_lock lock(mutex_);
  by_id_[id] = std::move(exposed);
  return {this, [self = shared_from_this(), id, birthplace = os::Birthplace()](const void*) {
            if (!birthplace.is_this_process()) return;
            std::unique_lock held(self->mutex_);
            const auto withdrawn = self->by_id_.extract(id);
            held.unlock();
          }};
}

std::optional<Exposed> Exposures::find(std::uint64_t id) const {
  const std::scoped_lock lock(mutex_);
  const auto at = by_id_.find(id);
  return at == by_id_.end() ? std::nullopt : std::optional(at->second);
}

}  // namespace tensorbus::group

#include "compat/shmem/blocks.hpp"

#include <mutex>

#include "base/error.hpp"

namespace tensorbus::shmem {
Blocks::~Blocks() { ++removals; }

const Block& Blocks::add(Tensor tensor, Origin origin) {
  Block block{std::move(tensor), origin, ++added_};
  block.begin = reinterpret_cast<std::uintptr_t>(block.tensor.data<const void>());
  block.bytes = static_cast<std::size_t>(block.tensor.nbytes());
  for (int pe = 0; pe < world_.size(); ++pe) {
    const bool is_own = origin == Origin::constants || pe == world_.rank();
    void* copy = is_own ? reinterpret_cast<void*>(block.begin) : nullptr;
    if (!is_own && world_.is_local(pe)) copy = world_.peer(block.tensor, pe).data<void>();
    block.copies.push_back(static_cast<std::byte*>(copy));
  }
  const std::scoped_lock lock(mutex_);
  const std::uintptr_t begin = block.begin;
  return by_begin_.emplace(begin, std::move(block)).first->second;
}

void Blocks::remove(const Block& block) {
  const std::scoped_lock lock(mutex_);
  ++removals;
  by_begin_.erase(std::uintptr_t{block.begin});
}

const Block* Blocks::search(std::uintptr_t address) const noexcept {
  const std::shared_lock lock(mutex_);
  const auto after = by_begin_.upper_bound(address);
  if (after == by_begin_.begin()) return nullptr;
  const Block& block = std::prev(after)->second;
  if (address - block.begin >= block.bytes) return nullptr;
  recent.entries[recent.next++ % recent.entries.size()] = {block.begin, block.bytes, &block};
  return &block;
}

const Block& Blocks::whole(const void* address, Origin origin) const {
  const Block* block = around(address);
  if (block != nullptr && block->origin == origin && block->offset_of(address) == 0) return *block;
  fail<InvalidArgument>("{} is not an address that {} returned, or it is no longer in use", address,
                        origin == Origin::heap ? "an allocation" : "a registration");
}

void Blocks::refuse(const Block* block, const void* address, std::size_t bytes, const char* role) {
  if (block == nullptr) {
    fail<InvalidArgument>(
        "{} is {}, which is not symmetric; use a global or static variable of the executable, or "
        "memory from shmem_malloc",
        role, address);
  }
  const std::size_t room = block->bytes - block->offset_of(address);
  if (bytes <= room) fail<PermissionDenied>("{} is {}, which is a constant", role, address);
  fail<InvalidArgument>("{} needs {} bytes at {}, but symmetric memory ends after {}", role, bytes,
                        address, room);
}

void refuse_span(std::size_t count, std::size_t element, std::ptrdiff_t stride) {
  if (stride < 1) fail<InvalidArgument>("a stride is {}, and must be 1 or more", stride);
  fail<InvalidArgument>("{} elements of {} bytes, {} apart, are more than memory can hold",
                        static_cast<std::ptrdiff_t>(count), element, stride);
}

}  // namespace tensorbus::shmem

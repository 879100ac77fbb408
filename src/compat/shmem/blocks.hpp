// Symmetric memory, found by this PE's own addresses.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <shared_mutex>
#include <tensorbus/group.hpp>
#include <vector>

#include "base/immovable.hpp"

namespace tensorbus::shmem {

enum class Origin : std::uint8_t { variables, constants, heap, registration, library };

struct Block {
  /// Of bytes.
  Tensor tensor;
  Origin origin;
  /// The same on every PE.
  std::uint64_t number = 0;
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;
  /// By PE. Null for one on another host.
  std::vector<std::byte*> copies{};

  [[nodiscard]] std::size_t offset_of(const void* address) const noexcept {
    return reinterpret_cast<std::uintptr_t>(address) - begin;
  }
  [[nodiscard]] std::byte* on(int pe, const void* address) const noexcept {
    return copies.data()[pe] != nullptr ? copies.data()[pe] + offset_of(address) : nullptr;
  }
};

enum class Use : std::uint8_t { read, write };

/// Rises whenever a block goes.
inline std::atomic<std::uint64_t> removals{0};

/// The blocks that a thread found last, so that threads share no lock.
struct Recent {
  struct Entry {
    std::uintptr_t begin;
    std::size_t bytes;
    const Block* block;
  };

  std::uint64_t removals;
  std::size_t next;
  std::array<Entry, 6> entries;
};

// The usual model would cost a call for each use.
inline constinit thread_local Recent recent __attribute__((tls_model("initial-exec"))){};

/// Any thread may find blocks while another adds or removes others.
class Blocks : Immovable {
 public:
  explicit Blocks(Group world) noexcept : world_(std::move(world)) {}
  ~Blocks();

  /// Every PE adds the same ones, in one order.
  const Block& add(Tensor tensor, Origin origin);
  void remove(const Block& block);

  /// Null if none holds the address.
  [[nodiscard]] const Block* around(const void* address) const noexcept {
    const auto place = reinterpret_cast<std::uintptr_t>(address);
    if (const auto now = removals.load(std::memory_order_relaxed); recent.removals != now)
      recent = {now};
    for (const Recent::Entry& entry : recent.entries) {
      if (place - entry.begin < entry.bytes) return entry.block;
    }
    return search(place);
  }
  /// The block that holds the whole range. The role is the parameter's name, for the error.
  [[nodiscard]] const Block& find(const void* address, std::size_t bytes, Use use,
                                  const char* role) const {
    const Block* block = around(address);
    if (block == nullptr || bytes > block->bytes - block->offset_of(address) ||
        (use == Use::write && block->origin == Origin::constants)) {
      refuse(block, address, bytes, role);
    }
    return *block;
  }
  /// The block of that origin that starts at the address.
  [[nodiscard]] const Block& whole(const void* address, Origin origin) const;

 private:
  [[nodiscard]] const Block* search(std::uintptr_t address) const noexcept;
  [[noreturn]] static void refuse(const Block* block, const void* address, std::size_t bytes,
                                  const char* role);

  Group world_;
  mutable std::shared_mutex mutex_;
  std::map<std::uintptr_t, Block> by_begin_;
  std::uint64_t added_ = 0;
};

[[noreturn]] void refuse_span(std::size_t count, std::size_t element, std::ptrdiff_t stride);

/// The bytes from the first of that many elements to the end of the last. Throws on overflow.
[[nodiscard]] inline std::size_t span_of(std::size_t count, std::size_t element,
                                         std::ptrdiff_t stride = 1) {
  std::ptrdiff_t bytes = 0;
  if (count > 0 && (stride < 1 || __builtin_mul_overflow(count - 1, stride, &bytes) ||
                    __builtin_add_overflow(bytes, 1, &bytes) ||
                    __builtin_mul_overflow(bytes, element, &bytes))) {
    refuse_span(count, element, stride);
  }
  return static_cast<std::size_t>(bytes);
}

}  // namespace tensorbus::shmem

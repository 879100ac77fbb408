// Symmetric memory, found by this PE's own addresses.
#pragma once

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

/// Any thread may find blocks while another adds or removes others.
class Blocks : Immovable {
 public:
  explicit Blocks(Group world) noexcept : world_(std::move(world)) {}
  ~Blocks();

  /// Every PE adds the same ones, in one order.
  const Block& add(Tensor tensor, Origin origin);
  void remove(const Block& block);

  /// Null if none holds the address.
  [[nodiscard]] const Block* around(const void* address) const noexcept;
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

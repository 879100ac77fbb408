// Device addresses are mapped with no access, so the host faults on them. Each mapping has a
// shadow, a second mapping of the same file, through which copies and fills reach the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <utility>

#include "common/system.hpp"

namespace tensorbus::plugin::sim {

using Address = const std::byte*;

[[nodiscard]] inline Address to_address(const void* pointer) noexcept {
  return static_cast<Address>(pointer);
}

/// Host pages, unmapped with their last owner.
using Pages = std::shared_ptr<std::byte>;

/// With no descriptor they are anonymous.
[[nodiscard]] Pages map_pages(std::uint64_t bytes, int protection, int descriptor = -1);

enum class Origin : std::uint8_t { allocated, reserved, opened, pinned };

/// Addresses that the plugin has handed out.
struct Range {
  Pages pages;
  std::uint64_t bytes = 0;
  std::int32_t device = 0;
  Origin origin = Origin::allocated;
  /// Tells an allocation from a later one whose descriptor has the same number.
  std::uint64_t token = 0;
};

/// The memory behind all or part of a range.
struct Mapping {
  File file;
  Pages shadow;
  std::uint64_t bytes = 0;
  std::int32_t device = 0;
  int protection = PROT_NONE;
};

/// The item that holds the address, or the end.
template <class Item>
auto find_around(std::map<Address, Item>& items, Address address) {
  auto item = items.upper_bound(address);
  if (item == items.begin()) return items.end();
  --item;
  return address < item->first + item->second.bytes ? item : items.end();
}

struct AddressSpace {
  std::mutex mutex;
  std::map<Address, Range> ranges;
  std::map<Address, Mapping> mappings;
  /// The first of each may reach the second's memory. They are physical devices.
  std::set<std::pair<char, char>> peers;
};

/// The caller holds the mutex.
[[nodiscard]] bool reaches(const AddressSpace& space, std::int32_t device, char physical);

/// Puts the whole of a file at a device address. The caller holds the mutex.
void attach(AddressSpace& space, std::int32_t device, void* address, File file, int protection);
/// Leaves the addresses reserved. The caller holds the mutex.
void detach(AddressSpace& space, void* address, std::uint64_t bytes);

/// Bytes that the host can touch. They stay valid if the device's addresses are unmapped.
struct Window {
  Pages owner;
  std::span<std::byte> bytes;
};

/// The shadow from a device address to the end of its mapping. Throws if that is not mapped so.
[[nodiscard]] Window translate(Address address, int protection);

/// Runs the body while the device's addresses can be touched. One body runs at a time.
void with_memory_exposed(std::int32_t device, const std::function<void()>& body);

}  // namespace tensorbus::plugin::sim

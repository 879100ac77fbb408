#include "sim/address_space.hpp"

#include <string>
#include <utility>

#include "sim/devices.hpp"

namespace tensorbus::plugin::sim {
namespace {

void* map_or_fail(void* address, std::uint64_t bytes, int protection, int descriptor) {
  const int flags = (descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED) |
                    (address != nullptr ? MAP_FIXED : 0);
  void* mapped = ::mmap(address, bytes, protection, flags, descriptor, 0);
  if (mapped == MAP_FAILED) fail_system("map simulated memory");
  return mapped;
}

// As in CUDA, a peer's blocks are reached where they lie, and its shared memory is mapped again.
bool is_exposed_to(const AddressSpace& space, std::int32_t device, Address address,
                   const Mapping& mapping) {
  if (mapping.device == device) return true;
  const auto range = space.ranges.find(address);
  return range != space.ranges.end() && range->second.origin == Origin::allocated &&
         reaches(space, device, physical_device(mapping.device));
}

void set_exposed(const AddressSpace& space, std::int32_t device, bool exposed) {
  for (const auto& [address, mapping] : space.mappings) {
    if (!is_exposed_to(space, device, address, mapping)) continue;
    const int protection = exposed ? mapping.protection : PROT_NONE;
    if (::mprotect(const_cast<std::byte*>(address), mapping.bytes, protection) != 0) {
      fail_system("protect simulated memory");
    }
  }
}

}  // namespace

Pages map_pages(std::uint64_t bytes, int protection, int descriptor) {
  return {static_cast<std::byte*>(map_or_fail(nullptr, bytes, protection, descriptor)),
          [bytes](std::byte* pages) { ::munmap(pages, bytes); }};
}

bool reaches(const AddressSpace& space, std::int32_t device, char physical) {
  const char own = physical_device(device);
  return own == physical || space.peers.contains({own, physical});
}

void attach(AddressSpace& space, std::int32_t device, void* address, File file, int protection) {
  const std::uint64_t bytes = file.size();
  Pages shadow = map_pages(bytes, protection, file.get());
  map_or_fail(address, bytes, PROT_NONE, file.get());
  space.mappings.emplace(to_address(address),
                         Mapping{std::move(file), std::move(shadow), bytes, device, protection});
}

void detach(AddressSpace& space, void* address, std::uint64_t bytes) {
  map_or_fail(address, bytes, PROT_NONE, -1);
  space.mappings.erase(space.mappings.lower_bound(to_address(address)),
                       space.mappings.lower_bound(to_address(address) + bytes));
}

Window translate(Address address, int protection) {
  auto& space = process_state<AddressSpace>();
  const std::scoped_lock lock(space.mutex);
  const auto found = find_around(space.mappings, address);
  if (found == space.mappings.end()) {
    throw Failure(TB_DEVICE_ERROR, "queued work touched device memory that is not mapped");
  }
  const auto& [base, mapping] = *found;
  if ((mapping.protection & protection) == 0) {
    throw Failure(TB_DEVICE_ERROR, "queued work wrote to device memory that is read-only");
  }
  const std::span whole(mapping.shadow.get(), mapping.bytes);
  return {mapping.shadow, whole.subspan(static_cast<std::size_t>(address - base))};
}

void with_memory_exposed(std::int32_t device, const std::function<void()>& body) {
  auto& space = process_state<AddressSpace>();
  const std::scoped_lock lock(space.mutex);
  set_exposed(space, device, true);
  try {
    body();
  } catch (...) {
    set_exposed(space, device, false);
    throw;
  }
  set_exposed(space, device, false);
}

}  // namespace tensorbus::plugin::sim

#include "sim/memory.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <string>

#include "sim/address_space.hpp"
#include "sim/devices.hpp"

namespace tensorbus::plugin::sim {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;
/// The physical device follows it.
constexpr std::string_view shared_name = "tensorbus-sim-shared-";

/// What an IPC handle holds.
struct Ticket {
  std::int32_t owner;
  std::int32_t descriptor;
  std::uint64_t token;
  char physical;
  /// Padding would make two handles of one block differ.
  std::array<char, 7> unused{};
};

struct LockedSpace {
  AddressSpace& space = process_state<AddressSpace>();
  std::scoped_lock<std::mutex> lock{space.mutex};
};

std::string block_name(std::uint64_t token) { return "tensorbus-sim-" + std::to_string(token); }

File duplicate(int descriptor) {
  return {::fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"};
}

File new_memory(std::int32_t device, std::uint64_t bytes, const std::string& name) {
  require(bytes > 0, "cannot allocate no bytes");
  std::uint64_t room = 0;
  free_memory(device, &room);
  if (bytes > room) {
    throw Failure(TB_OUT_OF_MEMORY, std::to_string(bytes) + " bytes are more than the " +
                                        std::to_string(room) + " that the device has free");
  }
  File file = File::in_memory(name);
  if (::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) fail_system("size a memory file");
  return file;
}

void* add_range(AddressSpace& space, Range range) {
  check_device(range.device);
  range.pages = map_pages(range.bytes, range.origin == Origin::pinned ? read_write : PROT_NONE);
  std::byte* base = range.pages.get();
  space.ranges.emplace(base, std::move(range));
  return base;
}

void* add_block(std::int32_t device, File file, Origin origin, std::uint64_t token) {
  const LockedSpace locked;
  void* base = add_range(
      locked.space, {.bytes = file.size(), .device = device, .origin = origin, .token = token});
  attach(locked.space, device, base, std::move(file), read_write);
  return base;
}

void remove_range(std::int32_t device, void* address, Origin origin) {
  const LockedSpace locked;
  const auto range = locked.space.ranges.find(to_address(address));
  require(range != locked.space.ranges.end() && range->second.origin == origin &&
              (range->second.device == device || origin == Origin::pinned),
          "the address did not come from the matching call on this device");
  locked.space.mappings.erase(range->first);
  locked.space.ranges.erase(range);
}

/// The reservation that holds all of these bytes.
const Range& reservation(AddressSpace& space, std::int32_t device, void* address,
                         std::uint64_t bytes) {
  const auto found = find_around(space.ranges, to_address(address));
  require(found != space.ranges.end() && found->second.origin == Origin::reserved &&
              found->second.device == device,
          "the address is not in a reservation of this device");
  const auto offset = static_cast<std::uint64_t>(to_address(address) - found->first);
  require(offset % granularity == 0 && bytes % granularity == 0, "the range is not whole granules");
  require(bytes <= found->second.bytes - offset, "the range runs past its reservation");
  return found->second;
}

bool any_mapped(AddressSpace& space, Address address, std::uint64_t bytes) {
  return find_around(space.mappings, address) != space.mappings.end() ||
         space.mappings.lower_bound(address) != space.mappings.lower_bound(address + bytes);
}

std::uint64_t bytes_in_use(std::int32_t device, bool with_own_blocks) {
  check_device(device);
  const LockedSpace locked;
  std::uint64_t total = 0;
  for (const auto& [address, mapping] : locked.space.mappings) {
    const bool own = find_around(locked.space.ranges, address)->second.origin == Origin::allocated;
    if (mapping.device == device && (with_own_blocks || !own)) total += mapping.bytes;
  }
  return total;
}

std::string target_of(const std::string& link) {
  std::array<char, 128> target{};
  return ::readlink(link.c_str(), target.data(), target.size() - 1) < 0 ? "" : target.data();
}

char physical_home_of(const File& shared) {
  const std::string target = target_of(shared.path());
  const std::size_t at = target.find(shared_name);
  require(at != std::string::npos, "the descriptor is not of simulated memory");
  return target[at + shared_name.size()];
}

void require_reach(std::int32_t device, char physical) {
  require(reaches(LockedSpace().space, device, physical),
          "the memory is another device's, and enable_peer has not been called for that");
}

void require_block_at(const std::string& link, std::uint64_t token) {
  if (target_of(link) != "/memfd:" + block_name(token) + " (deleted)") {
    throw Failure(TB_NOT_FOUND, "the IPC handle's owner has exited or has freed the memory");
  }
}

}  // namespace

void free_memory(std::int32_t device, std::uint64_t* bytes) {
  *bytes = device_bytes - std::min(device_bytes, bytes_in_use(device, true));
}

std::uint64_t mapped_bytes(std::int32_t device) { return bytes_in_use(device, false); }

void query_pointer(const void* address, tb_pointer_info* info) {
  const LockedSpace locked;
  const auto found = find_around(locked.space.ranges, to_address(address));
  info->kind = TB_MEMORY_UNKNOWN;
  if (found == locked.space.ranges.end()) return;
  const Range& range = found->second;
  info->kind = range.origin == Origin::pinned ? TB_MEMORY_PINNED : TB_MEMORY_DEVICE;
  info->device = range.device;
  info->base = range.pages.get();
  info->bytes = range.bytes;
}

void allocate(std::int32_t device, std::uint64_t bytes, void** address) {
  const auto token =
      static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
  *address =
      add_block(device, new_memory(device, bytes, block_name(token)), Origin::allocated, token);
}

void deallocate(std::int32_t device, void* address) {
  remove_range(device, address, Origin::allocated);
}

void allocate_pinned(std::int32_t device, std::uint64_t bytes, void** address) {
  *address =
      add_range(LockedSpace().space, {.bytes = bytes, .device = device, .origin = Origin::pinned});
}

void deallocate_pinned(std::int32_t device, void* address) {
  remove_range(device, address, Origin::pinned);
}

void create_shared(std::int32_t device, std::uint64_t bytes, std::int32_t* descriptor) {
  require(bytes % granularity == 0, "the size is not whole granules");
  *descriptor =
      new_memory(device, bytes, std::string(shared_name) + physical_device(device)).release();
}

void reserve(std::int32_t device, std::uint64_t bytes, void** address) {
  require(bytes > 0 && bytes % granularity == 0, "the size is not whole granules");
  *address = add_range(LockedSpace().space,
                       {.bytes = bytes, .device = device, .origin = Origin::reserved});
}

void unreserve(std::int32_t device, void* address, std::uint64_t bytes) {
  const LockedSpace locked;
  require(reservation(locked.space, device, address, bytes).bytes == bytes,
          "a reservation is freed whole");
  require(!any_mapped(locked.space, to_address(address), bytes), "the reservation is still mapped");
  locked.space.ranges.erase(to_address(address));
}

void map(std::int32_t device, void* address, std::uint64_t bytes, std::int32_t descriptor,
         tb_access access) {
  require(access != TB_ACCESS_COPY_ON_WRITE, "device memory has no copy-on-write");
  File file = duplicate(descriptor);
  require(file.size() == bytes, "the size is not the descriptor's, which maps only whole");
  require_reach(device, physical_home_of(file));
  const LockedSpace locked;
  reservation(locked.space, device, address, bytes);
  require(!any_mapped(locked.space, to_address(address), bytes), "the range is mapped already");
  attach(locked.space, device, address, std::move(file),
         access == TB_ACCESS_READ ? PROT_READ : read_write);
}

void unmap(std::int32_t device, void* address, std::uint64_t bytes) {
  const LockedSpace locked;
  reservation(locked.space, device, address, bytes);
  for (std::uint64_t done = 0; done < bytes;) {
    const auto mapping = locked.space.mappings.find(to_address(address) + done);
    require(mapping != locked.space.mappings.end() && mapping->second.bytes <= bytes - done,
            "the range is not made of whole mappings");
    done += mapping->second.bytes;
  }
  detach(locked.space, address, bytes);
}

void export_pointer(std::int32_t device, const void* address, tb_export* result) {
  const LockedSpace locked;
  const auto found = find_around(locked.space.mappings, to_address(address));
  require(found != locked.space.mappings.end() && found->second.device == device,
          "the address is not mapped on this device");
  const auto& [base, mapping] = *found;
  const Range& range = find_around(locked.space.ranges, base)->second;
  if (range.origin == Origin::opened) {
    throw Failure(TB_UNSUPPORTED, "only its owner can share memory opened from an IPC handle");
  }
  result->base = const_cast<std::byte*>(base);
  result->bytes = mapping.bytes;
  if (range.origin == Origin::reserved) {
    result->descriptor = duplicate(mapping.file.get()).release();
    return;
  }
  const Ticket ticket{.owner = ::getpid(),
                      .descriptor = mapping.file.get(),
                      .token = range.token,
                      .physical = physical_device(device)};
  result->descriptor = -1;
  std::memcpy(result->handle.bytes, &ticket, sizeof ticket);
}

void open_handle(std::int32_t device, const tb_ipc_handle* handle, void** base) {
  Ticket ticket{};
  std::memcpy(&ticket, handle->bytes, sizeof ticket);
  require(ticket.owner != ::getpid(), "an IPC handle does not open in its owner's process");
  require_reach(device, ticket.physical);
  const std::string link =
      "/proc/" + std::to_string(ticket.owner) + "/fd/" + std::to_string(ticket.descriptor);
  // Before, so as to open nothing else; and after, because the owner may just have freed it.
  require_block_at(link, ticket.token);
  File file(::open(link.c_str(), O_RDWR | O_CLOEXEC), "open an IPC handle");
  require_block_at(file.path(), ticket.token);
  *base = add_block(device, std::move(file), Origin::opened, ticket.token);
}

void close_handle(std::int32_t device, void* base) { remove_range(device, base, Origin::opened); }

void enable_peer(std::int32_t device, const std::uint8_t* uuid) {
  const char peer = physical_device(find_device(uuid));
  LockedSpace().space.peers.emplace(physical_device(device), peer);
}

}  // namespace tensorbus::plugin::sim

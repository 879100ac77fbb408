// Device memory is coarse-grained shared virtual memory, which the host reaches only by copies.
#include "opencl/memory.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <limits>
#include <map>
#include <mutex>

#include "common/system.hpp"
#include "opencl/devices.hpp"
#include "opencl/streams.hpp"

namespace tensorbus::plugin::opencl {
namespace {

/// What cudaMalloc gives. OpenCL promises only 128, so each allocation has this much to spare.
constexpr std::size_t alignment = 256;

struct Allocation {
  std::int32_t device;
  std::uint64_t bytes;
  void* unaligned;
};

/// OpenCL can say neither whose a pointer is nor how much memory is left.
struct Allocations {
  std::mutex mutex;
  std::map<std::uintptr_t, Allocation> by_address;
  std::map<std::int32_t, std::uint64_t> used_bytes;
  /// Spares the lock in a process that never uses OpenCL.
  std::atomic<bool> ever_used{false};
};

std::uint64_t available_host_bytes() {
  std::ifstream file("/proc/meminfo");
  for (std::string word; file >> word;) {
    if (std::uint64_t kibibytes = 0; word == "MemAvailable:" && file >> kibibytes) {
      return kibibytes * 1024;
    }
  }
  return std::numeric_limits<std::uint64_t>::max();
}

std::uint64_t used_bytes(std::int32_t device) {
  auto& all = process_state<Allocations>();
  const std::scoped_lock lock(all.mutex);
  return all.used_bytes[device];
}

/// A driver may promise memory that it lacks, and fail at its first use.
void check_room(std::int32_t device, std::uint64_t bytes) {
  const auto most = device_at(device).info<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE) - alignment;
  if (bytes > most) {
    throw Failure(TB_OUT_OF_MEMORY,
                  "the driver's limit for one allocation is " + std::to_string(most) + " bytes");
  }
  std::uint64_t left = 0;
  free_memory(device, &left);
  if (bytes > left) throw Failure(TB_OUT_OF_MEMORY, std::to_string(left) + " bytes are free");
}

}  // namespace

// What other processes hold shows only on a device that uses the host's memory.
void free_memory(std::int32_t device, std::uint64_t* bytes) {
  const Device& asked = device_at(device);
  const std::uint64_t total = asked.info<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE);
  *bytes = total - std::min(total, used_bytes(device));
  if ((asked.info<cl_device_type>(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0) {
    *bytes = std::min(*bytes, available_host_bytes());
  }
}

void allocate(std::int32_t device, std::uint64_t bytes, void** address) {
  check_room(device, bytes);
  std::size_t room = bytes + alignment;
  void* unaligned = loader().clSVMAlloc(device_at(device).context(), CL_MEM_READ_WRITE, room, 0);
  if (unaligned == nullptr) throw Failure(TB_OUT_OF_MEMORY, "clSVMAlloc found no memory");
  *address = unaligned;
  std::align(alignment, bytes, *address, room);
  auto& all = process_state<Allocations>();
  const std::scoped_lock lock(all.mutex);
  all.by_address[reinterpret_cast<std::uintptr_t>(*address)] = {device, bytes, unaligned};
  all.used_bytes[device] += bytes;
  all.ever_used = true;
}

void deallocate(std::int32_t device, void* address) {
  auto& all = process_state<Allocations>();
  std::unique_lock lock(all.mutex);
  const auto found = all.by_address.find(reinterpret_cast<std::uintptr_t>(address));
  require(found != all.by_address.end() && found->second.device == device,
          "the address is no allocation of this device");
  const Allocation allocation = found->second;
  all.by_address.erase(found);
  all.used_bytes[device] -= allocation.bytes;
  lock.unlock();
  loader().clSVMFree(device_at(device).context(), allocation.unaligned);
}

void query_pointer(const void* address, tb_pointer_info* info) {
  auto& all = process_state<Allocations>();
  if (!all.ever_used) return;
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  const std::scoped_lock lock(all.mutex);
  const auto after = all.by_address.upper_bound(number);
  if (after == all.by_address.begin()) return;
  const auto& [base, allocation] = *std::prev(after);
  if (number - base >= allocation.bytes) return;
  info->kind = TB_MEMORY_DEVICE;
  info->device = allocation.device;
  info->base = reinterpret_cast<void*>(base);
  info->bytes = allocation.bytes;
}

void copy(std::int32_t device, void* destination, const void* source, std::uint64_t bytes,
          tb_direction /*direction*/, void* stream) {
  if (bytes == 0) return;
  cl_command_queue queue = queue_of(device, stream);
  TB_CL(clEnqueueSVMMemcpy, queue, CL_FALSE, destination, source, bytes, 0, nullptr, nullptr);
  TB_CL(clFlush, queue);
}

void fill(std::int32_t device, void* destination, std::uint8_t value, std::uint64_t bytes,
          void* stream) {
  if (bytes == 0) return;
  cl_command_queue queue = queue_of(device, stream);
  TB_CL(clEnqueueSVMMemFill, queue, destination, &value, sizeof value, bytes, 0, nullptr, nullptr);
  TB_CL(clFlush, queue);
}

}  // namespace tensorbus::plugin::opencl

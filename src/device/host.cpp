#include "device/host.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "common/boundary.hpp"
#include "device/backend.hpp"
#include "device/host_kernels.hpp"
#include "os/file.hpp"
#include "os/mapping.hpp"
#include "os/resources.hpp"

namespace tensorbus {
namespace {

constexpr std::int32_t dlpack_cpu = 1;

template <class Body>
tb_status guarded(Body body) noexcept {
  return plugin::guarded([&] {
    try {
      body();
    } catch (const OutOfMemory& error) {
      throw plugin::Failure(TB_OUT_OF_MEMORY, error.what());
    }
  });
}

/// An oversized allocation would succeed, and bring the OOM killer later.
void check_room(std::uint64_t bytes) {
  if (bytes < mebibyte) return;
  const os::MemoryRoom room = os::memory_room();
  // Page tables and the kernel's index of the file take about this much more.
  const auto available = static_cast<std::uint64_t>(room.bytes - room.bytes / 128);
  if (bytes <= available) return;
  fail<OutOfMemory>("{} of memory is needed, and {} leaves {} free", show_bytes(bytes),
                    room.bound_by, show_bytes(available));
}

tb_status describe(std::int32_t, tb_device_properties* properties) {
  utsname system{};
  ::uname(&system);
  static_cast<void>(
      std::snprintf(properties->model, sizeof properties->model, "%s host", system.machine));
  properties->memory_bytes = static_cast<std::uint64_t>(os::total_memory());
  properties->shared_granularity = static_cast<std::uint64_t>(os::page_bytes());
  describe_host_kernels(properties);
  return TB_OK;
}

tb_status allocate(std::int32_t, std::uint64_t bytes, void** address) {
  return guarded([&] {
    check_room(bytes);
    if (const int code = ::posix_memalign(address, 256, bytes)) fail_system("malloc", code);
  });
}

tb_status create_shared(std::int32_t, std::uint64_t bytes, std::int32_t* descriptor) {
  return guarded([&] {
    check_room(bytes);
    const auto size = static_cast<std::int64_t>(bytes);
    *descriptor = os::create_memory_file("tensorbus-segment", size).release();
  });
}

void* checked_mmap(void* address, std::uint64_t bytes, int protection, int flags, int descriptor) {
  void* result = ::mmap(address, bytes, protection, flags | MAP_NORESERVE, descriptor, 0);
  if (result == MAP_FAILED) fail_system("mmap");
  return result;
}

tb_status reserve(std::int32_t, std::uint64_t bytes, void** address) {
  return guarded(
      [&] { *address = checked_mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1); });
}

tb_status map(std::int32_t, void* address, std::uint64_t bytes, std::int32_t descriptor,
              tb_access access) {
  return guarded([&] {
    os::check_mappable(descriptor, static_cast<std::int64_t>(bytes));
    // Through a read-only description, not even mprotect can make a reader's mapping writable.
    const os::Descriptor file =
        os::reopen(descriptor, access == TB_ACCESS_WRITE ? O_RDWR : O_RDONLY);
    const int protection = access == TB_ACCESS_READ ? PROT_READ : PROT_READ | PROT_WRITE;
    const int sharing = access == TB_ACCESS_COPY_ON_WRITE ? MAP_PRIVATE : MAP_SHARED;
    checked_mmap(address, bytes, protection, sharing | MAP_FIXED, file.get());
  });
}

tb_status unmap(std::int32_t, void* address, std::uint64_t bytes) {
  return guarded([&] {
    checked_mmap(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
  });
}

template <class... Arguments>
tb_status succeed(std::int32_t, Arguments...) {
  return TB_OK;
}

void add_memory_entries(tb_plugin& table) {
  table.free_memory = [](std::int32_t, std::uint64_t* bytes) {
    return guarded([&] { *bytes = static_cast<std::uint64_t>(os::memory_room().bytes); });
  };
  table.allocate = allocate;
  table.deallocate = [](std::int32_t, void* address) {
    return guarded([&] { std::free(address); });
  };
  table.copy = [](std::int32_t, void* to, const void* from, std::uint64_t bytes, tb_direction,
                  void*) { return guarded([&] { std::memcpy(to, from, bytes); }); };
  table.fill = [](std::int32_t, void* to, std::uint8_t value, std::uint64_t bytes, void*) {
    return guarded([&] { std::memset(to, value, bytes); });
  };
  table.create_shared = create_shared;
  table.reserve = reserve;
  table.unreserve = [](std::int32_t, void* address, std::uint64_t bytes) {
    return guarded([&] { ::munmap(address, bytes); });
  };
  table.map = map;
  table.unmap = unmap;
}

tb_plugin make_table() noexcept {
  auto table = sized<tb_plugin>();
  table.abi_major = TB_PLUGIN_ABI_MAJOR;
  table.abi_minor = TB_PLUGIN_ABI_MINOR;
  table.type = "cpu";
  table.dlpack_device = dlpack_cpu;
  table.last_error = plugin::last_error;
  table.initialize = [](std::int32_t* count) { return guarded([&] { *count = 1; }); };
  table.describe = describe;
  table.create_stream = table.create_event = succeed;
  table.destroy_stream = table.destroy_event = table.query_event = succeed;
  table.record_event = table.stream_wait_event = succeed;
  table.synchronize_stream = table.record_device_event = succeed;
  table.synchronize_device = succeed;
  add_memory_entries(table);
  add_host_kernel_entries(table);
  return table;
}

}  // namespace

const tb_plugin& host_plugin() noexcept {
  static const tb_plugin table = make_table();
  return table;
}

}  // namespace tensorbus

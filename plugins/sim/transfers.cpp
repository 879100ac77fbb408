// Addresses are translated when the work runs, not when it is queued. That is how a test sees
// memory unmapped too early.
#include "sim/transfers.hpp"

#include <algorithm>
#include <cstring>

#include "sim/address_space.hpp"
#include "sim/memory.hpp"
#include "sim/streams.hpp"

namespace tensorbus::plugin::sim {
namespace {

bool is_device_memory(const void* address) {
  tb_pointer_info info{};
  query_pointer(address, &info);
  return info.kind == TB_MEMORY_DEVICE;
}

Window reach(Address address, std::uint64_t bytes, bool on_host, int protection) {
  if (on_host) return {.bytes = {const_cast<std::byte*>(address), bytes}};
  return translate(address, protection);
}

void run_copy(Address destination, Address source, std::uint64_t bytes, tb_direction direction) {
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t left = bytes - done;
    const Window to = reach(destination + done, left, direction == TB_DEVICE_TO_HOST, PROT_WRITE);
    const Window from = reach(source + done, left, direction == TB_HOST_TO_DEVICE, PROT_READ);
    const std::uint64_t step = std::min({left, to.bytes.size(), from.bytes.size()});
    std::memmove(to.bytes.data(), from.bytes.data(), step);
    done += step;
  }
}

void run_fill(Address destination, std::uint8_t value, std::uint64_t bytes) {
  for (std::uint64_t done = 0; done < bytes;) {
    const Window to = translate(destination + done, PROT_WRITE);
    const std::uint64_t step = std::min(bytes - done, to.bytes.size());
    std::memset(to.bytes.data(), value, step);
    done += step;
  }
}

}  // namespace

void copy(std::int32_t device, void* destination, const void* source, std::uint64_t bytes,
          tb_direction direction, void* stream) {
  if (bytes == 0) return;
  require(is_device_memory(destination) == (direction != TB_DEVICE_TO_HOST) &&
              is_device_memory(source) == (direction != TB_HOST_TO_DEVICE),
          "the copy's direction does not fit its addresses");
  enqueue(device, stream,
          [=] { run_copy(to_address(destination), to_address(source), bytes, direction); });
}

void fill(std::int32_t device, void* destination, std::uint8_t value, std::uint64_t bytes,
          void* stream) {
  if (bytes == 0) return;
  require(is_device_memory(destination), "the address to fill is not device memory");
  enqueue(device, stream, [=] { run_fill(to_address(destination), value, bytes); });
}

}  // namespace tensorbus::plugin::sim

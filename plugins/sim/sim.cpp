#include "sim/sim.h"

#include "common/boundary.hpp"
#include "sim/failures.hpp"
#include "sim/graphs.hpp"
#include "sim/memory.hpp"
#include "sim/streams.hpp"
#include "sim/transfers.hpp"

namespace sim = tensorbus::plugin::sim;
using tensorbus::plugin::entry;
using tensorbus::plugin::guarded;

void* tb_sim_allocate(int32_t device, uint64_t bytes) {
  void* address = nullptr;
  entry<sim::allocate>(device, bytes, &address);
  return address;
}

void tb_sim_free(int32_t device, void* address) { entry<sim::deallocate>(device, address); }

int32_t tb_sim_fill(int32_t device, void* address, uint8_t value, uint64_t bytes, void* stream) {
  return entry<sim::fill>(device, address, value, bytes, stream);
}

int32_t tb_sim_copy(int32_t device, void* destination, const void* source, uint64_t bytes,
                    int32_t direction, void* stream) {
  return entry<sim::copy>(device, destination, source, bytes, direction, stream);
}

void* tb_sim_hold(int32_t device, void* stream) {
  void* hold = nullptr;
  guarded([&] { hold = sim::hold_stream(device, stream); });
  return hold;
}

void tb_sim_release(void* hold) { entry<sim::release_hold>(hold); }

int32_t tb_sim_begin_capture(int32_t device, void* stream) {
  return entry<sim::begin_capture>(device, stream);
}

void* tb_sim_end_capture(int32_t device, void* stream) {
  void* graph = nullptr;
  guarded([&] { graph = sim::end_capture(device, stream); });
  return graph;
}

int32_t tb_sim_replay(int32_t device, void* graph, void* stream) {
  return entry<sim::replay>(device, graph, stream);
}

void tb_sim_fail(const char* entry, int32_t skip, int32_t status) {
  guarded([&] { sim::plan_failure(entry, skip, status); });
}

int32_t tb_sim_synchronize(int32_t device) { return entry<sim::synchronize_device>(device); }

uint64_t tb_sim_mapped_bytes(int32_t device) {
  uint64_t bytes = 0;
  guarded([&] { bytes = sim::mapped_bytes(device); });
  return bytes;
}

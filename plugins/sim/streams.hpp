#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>
#include <functional>

namespace tensorbus::plugin::sim {

/// Runs the work on the stream's own thread, a millisecond from now at the soonest. If it throws,
/// the device has faulted: it runs nothing more, and reports that failure ever after.
void enqueue(std::int32_t device, void* stream, std::function<void()> work);

[[nodiscard]] void* hold_stream(std::int32_t device, void* stream);
void release_hold(void* hold);

void create_stream(std::int32_t device, void** stream);
void destroy_stream(std::int32_t device, void* stream);
void create_event(std::int32_t device, void** event);
void destroy_event(std::int32_t device, void* event);
void record_event(std::int32_t device, void* event, void* stream);
void record_device_event(std::int32_t device, void* event);
tb_status query_event(std::int32_t device, void* event);
void stream_wait_event(std::int32_t device, void* stream, void* event);
void synchronize_stream(std::int32_t device, void* stream);
void synchronize_device(std::int32_t device);

}  // namespace tensorbus::plugin::sim

#pragma once

#include <cstdint>

#include "opencl/loader.hpp"

namespace tensorbus::plugin::opencl {

/// A stream is an in-order queue. Whoever queues work flushes it, or it might never start.
[[nodiscard]] cl_command_queue queue_of(std::int32_t device, void* stream);

void create_stream(std::int32_t device, void** stream);
void destroy_stream(std::int32_t device, void* stream);
void create_event(std::int32_t device, void** event);
void destroy_event(std::int32_t device, void* event);
void record_event(std::int32_t device, void* event, void* stream);
void record_device_event(std::int32_t device, void* event);
[[nodiscard]] tb_status query_event(std::int32_t device, void* event);
void stream_wait_event(std::int32_t device, void* stream, void* event);
void synchronize_stream(std::int32_t device, void* stream);
void synchronize_device(std::int32_t device);

}  // namespace tensorbus::plugin::opencl

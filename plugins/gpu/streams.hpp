#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>

namespace tensorbus::plugin::gpu {

void create_stream(std::int32_t device, void** stream);
void destroy_stream(std::int32_t device, void* stream);
void create_event(std::int32_t device, void** event);
void destroy_event(std::int32_t device, void* event);
void record_event(std::int32_t device, void* event, void* stream);
tb_status query_event(std::int32_t device, void* event);
void stream_wait_event(std::int32_t device, void* stream, void* event);
void stream_is_capturing(std::int32_t device, void* stream, std::int32_t* capturing);
void synchronize_stream(std::int32_t device, void* stream);
void synchronize_device(std::int32_t device);

}  // namespace tensorbus::plugin::gpu

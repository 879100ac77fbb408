// Streams that record their copies, fills and launches, to run them again and again.
#pragma once

#include <tensorbus/plugin.h>

#include <cstdint>
#include <functional>

namespace tensorbus::plugin::sim {

/// Takes the work if the stream is capturing.
[[nodiscard]] bool capture(std::int32_t device, void* stream, std::function<void()>& work);
void stream_is_capturing(std::int32_t device, void* stream, std::int32_t* capturing);

void begin_capture(std::int32_t device, void* stream);
/// The graph lasts as long as the process.
[[nodiscard]] void* end_capture(std::int32_t device, void* stream);
void replay(std::int32_t device, void* graph, void* stream);

}  // namespace tensorbus::plugin::sim

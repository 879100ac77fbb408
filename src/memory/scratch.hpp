#pragma once

#include <memory>
#include <span>

#include "device/backend.hpp"

namespace tensorbus {

/// Memory for the copy engine's own use. A little is kept for the next caller, because a GPU waits
/// for all its work before it frees any. No queued work may use it once it is dropped.
[[nodiscard]] std::shared_ptr<std::byte> borrow_scratch(Backend& backend, std::size_t bytes);

/// Copies from the host, on the stream, and waits.
void upload_now(Backend& backend, std::byte* to, std::span<const std::byte> from, void* stream);

}  // namespace tensorbus

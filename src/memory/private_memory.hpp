#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "device/backend.hpp"

namespace tensorbus {

/// Memory that is not made for sharing. On the host it can then have huge pages, which cost far
/// less to make, and on a device a small tensor does not take a whole granule.
[[nodiscard]] std::shared_ptr<std::byte> allocate_private(Backend& backend, std::int64_t bytes);

}  // namespace tensorbus

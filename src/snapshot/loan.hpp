#pragma once

#include "snapshot/publisher.hpp"

namespace tensorbus {

/// Publishes the caller's own memory. The tensors are kept alive until the version has ended and
/// its last reader has let go, so that an allocator cannot hand their memory out under a reader.
[[nodiscard]] std::uint64_t publish_in_place(Publisher& publisher, const Terms& terms,
                                             const Tensors& tensors,
                                             const std::optional<Device>& device);

}  // namespace tensorbus

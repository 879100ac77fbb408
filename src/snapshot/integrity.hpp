#pragma once

#include <span>
#include <vector>

#include "memory/location.hpp"
#include "snapshot/manifest.hpp"

namespace tensorbus {

/// One for each record, of its elements' bytes only. The bases are those of the segments.
[[nodiscard]] std::vector<std::uint64_t> checksums_of(std::span<const TensorRecord* const> records,
                                                      std::span<const Place> bases);

}  // namespace tensorbus

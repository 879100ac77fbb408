#pragma once

#include <functional>
#include <span>

#include "snapshot/gather.hpp"

namespace tensorbus {

/// The most host memory that for_each_slab uses.
inline constexpr std::int64_t slab_bytes = std::int64_t{16} << 20U;

/// Gives the bytes of a whole tensor in row-major order, a slab at a time. Its plan is that of
/// Layout::whole().
void for_each_slab(Gatherer& gatherer, const IndexedTensor& tensor, const CompactPlan& whole,
                   const std::function<void(std::span<const std::byte>)>& take);

}  // namespace tensorbus

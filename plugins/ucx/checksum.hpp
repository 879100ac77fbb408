#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorbus::ucx {

/// Only on x86-64.
[[nodiscard]] std::uint64_t checksum_with_avx2(const void* bytes, std::size_t count,
                                               std::uint64_t seed) noexcept;

}  // namespace tensorbus::ucx

#pragma once

#include <vector>

#include "memory/copy_program.hpp"

namespace tensorbus {

struct ByteRange {
  Place start;
  std::int64_t bytes = 0;
};

/// A number for each range that depends on its bytes, their order and their count, and not on its
/// device or address. It finds accidents, not forgeries. The caller has waited for earlier work
/// that is not on the stream.
[[nodiscard]] std::vector<std::uint64_t> checksums(std::span<const ByteRange> ranges,
                                                   const RunOptions& options = {});

}  // namespace tensorbus

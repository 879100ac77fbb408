#pragma once

#include <vector>

#include "memory/copy_program.hpp"
#include "memory/vectors.hpp"

namespace tensorbus {

/// Folds the sources of some alike transfers into their one destination.
struct Reduction {
  std::vector<Transfer> terms;
  /// The sources'.
  DType dtype;
  ReduceOp op;
  Reducer reducer;

  /// The device that has the destination and every source, or null.
  [[nodiscard]] Backend* device() const noexcept;
  [[nodiscard]] std::int64_t element_bytes() const noexcept { return dtype.element_bits() / 8; }
  /// Reductions that together make this one, each reading about that many bytes at most.
  [[nodiscard]] std::vector<Reduction> split(std::int64_t most_bytes) const;
};

/// The logical operation that one on booleans amounts to.
[[nodiscard]] ReduceOp on_truths(ReduceOp op) noexcept;

/// One reduction within host memory, on this thread.
void reduce_on_host(const Reduction& reduction, const Bases& bases, Stores stores);

/// For reductions that span devices, or that their device cannot do: brings their sources to the
/// host, a few megabytes at a time.
void reduce_through_host(std::span<const Reduction> reductions, std::span<std::byte* const> bases,
                         const RunOptions& options);

}  // namespace tensorbus

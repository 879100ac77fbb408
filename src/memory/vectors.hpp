// The host's arithmetic on runs of elements, in the widest vectors that the processor has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <tensorbus/dtype.hpp>
#include <tensorbus/reduce_op.hpp>

namespace tensorbus {

/// How a destination is written. What will not fit in the cache is better written past it.
enum class Stores : std::uint8_t { cached, streaming };

struct Operands {
  std::span<std::byte* const> destinations;
  /// At least one, and at most 65,536.
  std::span<const std::byte* const> sources;
  std::int64_t count = 0;
  Stores stores = Stores::cached;
};

/// Folds the sources from first to last, and writes the result to each destination. A destination
/// may be one of the sources, but may not overlap it otherwise. Nothing need be aligned. An
/// element's bits depend only on its sources: not on its place in the run, the processor, or the
/// thread's floating-point mode. A NaN loses its payload.
using Reducer = void (*)(const Operands& operands) noexcept;

/// Throws InvalidArgument, with the remedy, if the dtype does not have the operation.
[[nodiscard]] Reducer reducer_for(DType dtype, ReduceOp op);

/// Converts a run of elements to the bits that kernels/convert.h gives. Nothing need be aligned.
using Converter = void (*)(std::byte* to, const std::byte* from, std::int64_t count,
                           Stores stores) noexcept;

/// memcpy, at an even speed wherever the two lie.
void copy_bytes(std::byte* to, const std::byte* from, std::int64_t bytes,
                Stores stores = Stores::cached) noexcept;

/// Strides count bytes.
struct Axis {
  std::int64_t length = 0;
  std::int64_t destination = 0;
  std::int64_t source = 0;
};

/// Copies that many bytes, at least one, at each index of the axis, past the cache.
void stream_rows(std::byte* to, const std::byte* from, Axis rows, std::int64_t bytes) noexcept;

}  // namespace tensorbus

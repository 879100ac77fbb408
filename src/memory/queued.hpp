// Work that is only queued on a stream. Each call is one launch that takes all its arguments by
// value, so a graph can capture it.
#pragma once

#include <cstdint>
#include <span>
#include <tensorbus/context.hpp>

#include "device/backend.hpp"
#include "memory/vectors.hpp"

namespace tensorbus {

/// The most moves in a call, and the most sources, or destinations, of a fold.
inline constexpr int most_operands = 64;

struct Queue {
  Backend* backend = nullptr;
  void* stream = nullptr;
  /// A word that the device can read. If it is not zero, the work does nothing.
  const std::uint32_t* stop = nullptr;
};

/// Loading a kernel may wait for the device's work, and the calls below never do once this has
/// returned. Throws Unsupported if the device cannot run them.
void load_queued_kernels(Backend& backend);

struct Move {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::int64_t bytes = 0;
};

/// They run in no order, and nothing need be aligned. An aligned word of 4 or 8 bytes moves whole.
void queue_moves(const Queue& queue, std::span<const Move> moves);

/// As a Reducer does, and to the same bits. The caller has had reducer_for() accept the pair.
/// Operands are aligned to their elements.
void queue_fold(const Queue& queue, const Operands& operands, DType dtype, ReduceOp op);

struct WordChange {
  enum class Kind : std::uint8_t { load, update, compare_exchange };

  Kind kind = Kind::load;
  AtomicOp op = AtomicOp::exchange;
  /// Its dtype is the word's.
  detail::Word value{};
  std::uint64_t expected = 0;
};

/// One atomic operation, as Context's are, ordered with all else for the whole system. The word's
/// earlier bits go to `before`, which is in the device's memory, unless that is null.
void queue_change(const Queue& queue, std::byte* word, const WordChange& change,
                  std::uint64_t* before);

}  // namespace tensorbus

#include "channel/step_packing.hpp"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/error.hpp"

// Clang 16 leaves out the inline functions that a clone calls.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define TB_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define TB_VECTORISED
#endif

namespace tensorbus {
namespace {

using kernels::tb_column;
using kernels::tb_column_at;
using kernels::tb_step_source;

template <class T>
const T* elements(const tb_column& column) {
  return reinterpret_cast<const T*>(column.address);
}

template <class T>
bool is_run_of(const tb_column& column, int axis) {
  return column.bytes == sizeof(T) && column.is_signed != 0 && column.stride[axis] == sizeof(T);
}

/// Not zero if the value is beyond 32 bits.
template <class T>
std::uint64_t excess(T value) {
  if constexpr (sizeof(T) == 4) return 0;
  return (static_cast<std::uint64_t>(value) + 0x8000'0000U) >> 32U;
}

TB_VECTORISED bool narrow(std::int32_t* to, const std::int64_t* from, std::size_t count) {
  std::uint64_t beyond = 0;
  for (std::size_t index = 0; index < count; ++index) {
    to[index] = static_cast<std::int32_t>(from[index]);
    beyond |= excess(from[index]);
  }
  return beyond == 0;
}

/// False if it is no run of int32 or int64, or a value is beyond 32 bits.
bool copy_run(std::int32_t* to, const tb_column& column, int axis, std::size_t count) {
  if (is_run_of<std::int64_t>(column, axis))
    return narrow(to, elements<std::int64_t>(column), count);
  if (!is_run_of<std::int32_t>(column, axis)) return false;
  std::memcpy(to, elements<std::int32_t>(column), count * sizeof *to);
  return true;
}

struct Tally {
  std::uint32_t total = 0;
  std::uint32_t greatest = 0;
};

TB_VECTORISED Tally tally(std::span<const std::int32_t> counts) {
  Tally result;
  for (const std::int32_t count : counts) {
    result.total += static_cast<std::uint32_t>(count);
    result.greatest = std::max(result.greatest, static_cast<std::uint32_t>(count));
  }
  return result;
}

/// Gives their sum.
std::uint32_t pack_counts(const tb_step_source& source, std::span<std::int32_t> counts) {
  if (source.counts.address == 0) {
    std::ranges::fill(counts, static_cast<std::int32_t>(source.width));
    return source.most.tokens;
  }
  if (copy_run(counts.data(), source.counts, 0, counts.size())) {
    if (const Tally sums = tally(counts); sums.greatest <= source.width) return sums.total;
  }
  for (std::uint32_t slot = 0; slot < counts.size(); ++slot) {
    const std::int64_t count = tb_column_at(&source.counts, slot, 0, 0);
    if (count < 0 || count > source.width) {
      fail<InvalidArgument>("slot {} has the count {}, and the tokens' width is {}", slot, count,
                            source.width);
    }
    counts[slot] = static_cast<std::int32_t>(count);
  }
  return tally(counts).total;
}

void pack_accepted(std::int32_t* to, const tb_column& column, std::span<const std::int32_t> counts,
                   std::uint32_t depth) {
  for (std::uint32_t slot = 0; slot < counts.size(); ++slot) {
    for (std::uint32_t place = 0; std::cmp_less(place, counts[slot]); ++place) {
      for (std::uint32_t rank = 0; rank < depth; ++rank) {
        const std::int64_t value = tb_column_at(&column, slot, place, rank);
        if (!kernels::tb_is_token(value)) {
          fail<InvalidArgument>("slot {} has the token {}, which is beyond int32", slot, value);
        }
        *to++ = static_cast<std::int32_t>(value);
      }
    }
  }
}

// Counts cannot be predicted, so each row is copied whole and the next overwrites what was
// rejected.
template <class T, std::size_t Width>
bool pack_rows(std::int32_t* __restrict to, const tb_column& tokens,
               std::span<const std::int32_t> counts) {
  std::uint64_t beyond = 0;
  const T* __restrict row = elements<T>(tokens);
  for (const std::int32_t count : counts) {
    for (std::size_t place = 0; place < Width; ++place) {
      to[place] = static_cast<std::int32_t>(row[place]);
      beyond |= excess(row[place]);
    }
    to += count;
    row += tokens.stride[0] / std::int64_t{sizeof(T)};
  }
  return beyond == 0;
}

template <class T, std::size_t Width = 8>
bool pack_short_rows(std::int32_t* to, const tb_step_source& source,
                     std::span<const std::int32_t> counts) {
  if constexpr (Width > 1) {
    if (source.width < Width) return pack_short_rows<T, Width - 1>(to, source, counts);
  }
  const tb_column& tokens = source.tokens;
  const bool fits =
      Width == 1 ? tokens.bytes == sizeof(T) && tokens.is_signed != 0 : is_run_of<T>(tokens, 1);
  return fits && source.width == Width && pack_rows<T, Width>(to, tokens, counts);
}

// The quick ways also look at rejected tokens, which may be anything, so only the last one throws.
void pack_tokens(std::int32_t* to, const tb_step_source& source,
                 std::span<const std::int32_t> counts, std::uint32_t total) {
  if (total == 0) return;
  const tb_column& tokens = source.tokens;
  const bool dense = tokens.stride[0] == std::int64_t{source.width} * tokens.bytes;
  if (total == source.most.tokens && dense && copy_run(to, tokens, source.width > 1, total)) return;
  if (pack_short_rows<std::int32_t>(to, source, counts)) return;
  if (pack_short_rows<std::int64_t>(to, source, counts)) return;
  pack_accepted(to, tokens, counts, 1);
}

void pack_ids(std::int64_t* to, const tb_column& ids, std::uint32_t batch) {
  if (is_run_of<std::int64_t>(ids, 0)) {
    std::copy_n(elements<std::int64_t>(ids), batch, to);
    return;
  }
  for (std::uint32_t slot = 0; slot < batch; ++slot) to[slot] = tb_column_at(&ids, slot, 0, 0);
}

void pack_states(std::uint8_t* to, const tb_column& states, std::uint32_t batch) {
  for (std::uint32_t slot = 0; slot < batch; ++slot) {
    const std::int64_t state = tb_column_at(&states, slot, 0, 0);
    if (state < 0 || state > TB_LAST_SLOT_STATE) {
      fail<InvalidArgument>("slot {} has the state {}, which is no SlotState", slot, state);
    }
    to[slot] = static_cast<std::uint8_t>(state);
  }
}

}  // namespace

std::size_t pack_step(const tb_step_source& source, std::byte* payload) {
  const auto words = [payload](std::uint64_t at) {
    return reinterpret_cast<std::int32_t*>(payload + at);
  };
  kernels::tb_step_header step = source.most;
  const std::span counts(words(kernels::tb_lay_out_step(step).counts), step.batch);
  step.tokens = pack_counts(source, counts);
  if (source.stop.address != 0 && tb_column_at(&source.stop, 0, 0, 0) != 0) {
    step.flags |= TB_STEP_STOP;
  }
  std::memcpy(payload, &step, sizeof step);
  const kernels::tb_step_layout at = kernels::tb_lay_out_step(step);
  pack_tokens(words(at.tokens), source, counts, step.tokens);
  if ((step.flags & TB_STEP_HAS_IDS) != 0) {
    pack_ids(reinterpret_cast<std::int64_t*>(payload + at.ids), source.ids, step.batch);
  }
  if ((step.flags & TB_STEP_HAS_STATES) != 0) {
    pack_states(reinterpret_cast<std::uint8_t*>(payload + at.states), source.states, step.batch);
  }
  if (step.top_k > 0) {
    pack_accepted(words(at.top_tokens), source.top_tokens, counts, step.top_k);
    pack_accepted(words(at.top_logprobs), source.top_logprobs, counts, step.top_k);
  }
  return at.bytes;
}

}  // namespace tensorbus

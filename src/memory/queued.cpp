#include "memory/queued.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "device/own_kernel.hpp"
#include "memory/dialect.hpp"
#include "memory/reduction.hpp"

namespace tensorbus {
namespace kernels {

#define TB_FUNCTION inline
#include "kernels/queued_jobs.h"
#undef TB_FUNCTION

extern const char* const queued_source;

}  // namespace kernels

namespace {

using namespace kernels;

static_assert(most_operands == TB_MOST_OPERANDS);
static_assert(static_cast<int>(AtomicOp::bitwise_xor) == TB_CHANGE_XOR);

constexpr std::uint64_t word_bytes = 16;

enum class Entry : std::uint8_t {
  moves,
  float32_sum,
  float16_sum,
  bfloat16_sum,
  fold,
  pair_fold,
  change
};
constexpr std::array entry_names{
    "tb_queued_moves", "tb_queued_float32_sum", "tb_queued_float16_sum", "tb_queued_bfloat16_sum",
    "tb_queued_fold",  "tb_queued_pair_fold",   "tb_queued_change"};

const LoadedKernel& kernel_named(Backend& backend, const char* name) {
  const OwnKernel& kernel = own_kernel(backend, queued_source, name);
  if (!kernel.loaded) fail<Unsupported>("queued work needs a kernel: {}", kernel.absence);
  return *kernel.loaded;
}

const LoadedKernel& kernel_for(const Queue& queue, Entry entry) {
  return kernel_named(*queue.backend, entry_names.at(static_cast<std::size_t>(entry)));
}

/// No more blocks than are resident at once, since each first copies its job to shared memory.
LaunchShape persistent_shape(const Queue& queue, std::uint64_t tiles) {
  const std::uint64_t resident = 4ULL * queue.backend->properties().multiprocessor_count;
  return {.grid = static_cast<std::int64_t>(std::min(tiles, std::max<std::uint64_t>(resident, 1))),
          .block = TB_QUEUED_THREADS,
          .stream = queue.stream};
}

std::uint64_t number_of(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}

std::uint64_t lowest_bit(std::uint64_t bits) { return bits & (0 - bits); }

void check_count(std::size_t count, const char* what) {
  if (count <= most_operands) return;
  fail<InvalidArgument>("one launch takes {} {}, not {}", most_operands, what, count);
}

tb_move describe(const Move& move) {
  const std::uint64_t to = number_of(move.to);
  const std::uint64_t from = number_of(move.from);
  const auto bytes = static_cast<std::uint64_t>(move.bytes);
  // A source that lies otherwise is read in aligned words too, which must not reach beyond it.
  const std::uint64_t margin = (to - from) % word_bytes == 0 ? 0 : word_bytes;
  const std::uint64_t head = std::min(bytes, (0 - to) % word_bytes + margin);
  const std::uint64_t words = (bytes - std::min(bytes, head + margin)) / word_bytes;
  return {.to = to,
          .from = from,
          .words = words,
          .head = static_cast<tb_u8>(head),
          .tail = static_cast<tb_u8>(bytes - head - words * word_bytes),
          .unit = static_cast<tb_u8>(lowest_bit(to | from | bytes | word_bytes)),
          .unused = {}};
}

tb_float8 float8_format(DType dtype) {
  using enum DType::Code;
  switch (dtype.code) {
    case float8_e3m4: return {4, 3, 0x70, 0x78};
    case float8_e4m3: return {3, 7, 0x78, 0x7C};
    case float8_e4m3b11fnuz: return {3, 11, 0x80, 0x80};
    case float8_e4m3fn: return {3, 7, 0x7F, 0x7F};
    case float8_e4m3fnuz: return {3, 8, 0x80, 0x80};
    case float8_e5m2: return {2, 15, 0x7C, 0x7E};
    case float8_e5m2fnuz: return {2, 16, 0x80, 0x80};
    default: return {};
  }
}

/// Says what the kernels call the reduction, and gives the one that does it.
Entry describe(DType dtype, ReduceOp op, tb_fold_job& job) {
  const bool complex = dtype.code == complex64.code;
  if (dtype == boolean) op = on_truths(op), dtype = uint8;
  if (complex) dtype = dtype == complex64 ? float32 : float64;
  job.float8 = float8_format(dtype);
  job.operation = static_cast<tb_u32>(op);
  job.type_code = static_cast<tb_u32>(job.float8.bias != 0 ? float32.code : dtype.code);
  job.bytes = dtype.bits / 8U;
  const bool integer = dtype.code == int8.code || dtype.code == uint8.code;
  if ((complex && op == ReduceOp::prod) || (integer && op == ReduceOp::avg))
    return Entry::pair_fold;
  if (op != ReduceOp::sum && op != ReduceOp::avg) return Entry::fold;
  if (dtype == float32) return Entry::float32_sum;
  if (dtype == float16) return Entry::float16_sum;
  return dtype == bfloat16 ? Entry::bfloat16_sum : Entry::fold;
}

/// Gives the bits in which the operands' addresses differ.
std::uint64_t describe(const Operands& operands, tb_fold_job& job) {
  job.destinations = static_cast<tb_u32>(operands.destinations.size());
  job.sources = static_cast<tb_u32>(operands.sources.size());
  std::ranges::transform(operands.destinations, job.to, number_of);
  std::ranges::transform(operands.sources, job.from, number_of);
  std::uint64_t differing = 0;
  for (const tb_u64 to : std::span(job.to, job.destinations)) differing |= to ^ job.from[0];
  for (const tb_u64 from : std::span(job.from, job.sources)) differing |= from ^ job.from[0];
  return differing;
}

/// Words of that width where they are aligned, and single elements before and after.
void cut_into_stretches(tb_fold_job& job, std::uint64_t bytes, std::uint64_t width) {
  const std::uint64_t head = std::min(bytes, (0 - job.from[0]) % width);
  const std::uint64_t end = head + (bytes - head) / width * width;
  job.stretches[0] = {0, head / job.bytes, job.bytes, 0};
  job.stretches[1] = {head, (end - head) / width, static_cast<tb_u32>(width), 0};
  job.stretches[2] = {end, (bytes - end) / job.bytes, job.bytes, 0};
}

tb_u32 operation_of(const WordChange& change) {
  if (change.kind == WordChange::Kind::load) return TB_CHANGE_NOTHING;
  if (change.kind == WordChange::Kind::compare_exchange) return TB_CHANGE_IF_EQUAL;
  if (change.value.dtype.code == float32.code && change.op > AtomicOp::max) {
    fail<InvalidArgument>("{} has only exchange, add, min and max", change.value.dtype.name());
  }
  return static_cast<tb_u32>(change.op);
}

}  // namespace

void load_queued_kernels(Backend& backend) {
  if (!backend.device().supports(Capability::host_access)) {
    fail<Unsupported>("kernels on {} cannot read the host's memory", backend.name());
  }
  for (const char* name : entry_names) kernel_named(backend, name);
}

void queue_moves(const Queue& queue, std::span<const Move> moves) {
  check_count(moves.size(), "moves");
  tb_moves described{};
  tb_u32 count = 0;
  std::uint64_t tiles = 0;
  for (const Move& move : moves) {
    if (move.bytes == 0) continue;
    described.at[count] = describe(move);
    tiles += tb_tiles_in_move(described.at[count++].words);
  }
  kernel_for(queue, Entry::moves)
      .launch_values(persistent_shape(queue, tiles), described, count, queue.stop);
}

void queue_fold(const Queue& queue, const Operands& operands, DType dtype, ReduceOp op) {
  check_count(operands.sources.size(), "sources");
  check_count(operands.destinations.size(), "destinations");
  tb_fold_job job{};
  const Entry entry = describe(dtype, op, job);
  const std::uint64_t differing = describe(operands, job);
  if ((differing | job.from[0]) % job.bytes != 0) {
    fail<InvalidArgument>("a reduction on a device needs elements aligned to their size");
  }
  const auto count = static_cast<std::uint64_t>(operands.count);
  const tb_u32 element = dtype.bits / 8U;
  const std::uint64_t widest = entry == Entry::fold ? 4ULL * job.bytes : word_bytes;
  const std::uint64_t width =
      entry == Entry::pair_fold ? element : lowest_bit(differing | widest | word_bytes);
  if (entry == Entry::pair_fold) {
    job.stretches[0] = {0, count, element, 0};
  } else {
    cut_into_stretches(job, count * element, width);
  }
  const std::uint64_t tile = width * TB_WORDS_IN_FLIGHT * TB_QUEUED_THREADS;
  kernel_for(queue, entry)
      .launch_values(persistent_shape(queue, (count * element + tile - 1) / tile), job, queue.stop);
}

void queue_change(const Queue& queue, std::byte* word, const WordChange& change,
                  std::uint64_t* before) {
  const DType dtype = change.value.dtype;
  const tb_change described{.value = change.value.bits,
                            .expected = change.expected,
                            .operation = operation_of(change),
                            .type_code = static_cast<tb_u32>(dtype.code),
                            .bytes = dtype.bits / 8U,
                            .unused = 0};
  if (number_of(word) % described.bytes != 0) {
    fail<InvalidArgument>("the word is not aligned to its {} bytes", described.bytes);
  }
  kernel_for(queue, Entry::change)
      .launch_values({.grid = 1, .block = 1, .stream = queue.stream}, word, described, before,
                     queue.stop);
}

}  // namespace tensorbus

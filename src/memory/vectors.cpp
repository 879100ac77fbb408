#include "memory/vectors.hpp"

#include <algorithm>
#include <cstring>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"
#include "memory/vector_set.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <emmintrin.h>
#endif

namespace tensorbus {
namespace vectors {
namespace {

constexpr std::array<std::string_view, 3> set_names{"baseline", "avx2", "avx512"};
constexpr std::size_t page_bytes = 4096;

/// In the order of their names. Null for those that this processor lacks.
std::array<const VectorSet*, set_names.size()> usable_sets() noexcept {
#ifdef __x86_64__
  __builtin_cpu_init();
  std::array<unsigned, 4> leaf{};
  __get_cpuid(1, &leaf[0], &leaf[1], &leaf[2], &leaf[3]);
  const bool has_avx2 = __builtin_cpu_supports("avx2") && (leaf[2] & bit_F16C) != 0;
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return {&baseline, has_avx2 ? &avx2 : nullptr, has_avx512 ? &avx512 : nullptr};
#else
  return {&baseline};
#endif
}

const VectorSet& widest_up_to(std::size_t index) noexcept {
  const auto sets = usable_sets();
  while (sets[index] == nullptr) --index;
  return *sets[index];
}

std::size_t index_of(std::string_view name) {
  const auto* found = std::find(set_names.begin(), set_names.end(), name);
  if (found != set_names.end()) return static_cast<std::size_t>(found - set_names.begin());
  fail<InvalidArgument>("TENSORBUS_VECTORS is {}; it must be baseline, avx2 or avx512",
                        quote(name));
}

const Reducers& reducers_of(const VectorSet& set, DType dtype) noexcept {
  static constexpr Reducers none{};
  const auto code = static_cast<std::size_t>(dtype.code);
  const bool plain =
      dtype.lanes == 1 && !dtype.padded && dtype.bits >= 8 && (dtype.bits & (dtype.bits - 1)) == 0;
  return plain && code < set.reducers.size() ? set.reducers[code][size_class(dtype)] : none;
}

[[noreturn, gnu::noinline]] void fail_lacking(DType dtype, ReduceOp op) {
  std::string offered;
  for (std::size_t index = 0; index < op_count; ++index) {
    if (reducers_of(baseline, dtype)[index] == nullptr) continue;
    offered += text("{}{}", offered.empty() ? "" : ", ", to_string(static_cast<ReduceOp>(index)));
  }
  if (offered.empty()) {
    fail<InvalidArgument>("{} cannot be reduced; convert it to a dtype such as float32 or int32",
                          dtype.name());
  }
  fail<InvalidArgument>("{} has no reduction {}; convert it, or use one of {}", dtype.name(),
                        to_string(op), offered);
}

/// Stores that bypass the cache need not read the destination first. The C library uses them too,
/// but only when one call is huge, and a model is many tensors. `ahead` leads from each line of the
/// source to one that is wanted soon. The caller fences.
void copy_streaming(std::byte* to, const std::byte* from, std::size_t bytes,
                    [[maybe_unused]] std::int64_t ahead) noexcept {
#ifdef __x86_64__
  const auto stream_line = [&](std::size_t at) {
    const auto* source = reinterpret_cast<const __m128i_u*>(from + at);
    auto* destination = reinterpret_cast<__m128i*>(to + at);
    __builtin_prefetch(from + at + ahead);
    const __m128i parts[] = {_mm_loadu_si128(source), _mm_loadu_si128(source + 1),
                             _mm_loadu_si128(source + 2), _mm_loadu_si128(source + 3)};
    for (const __m128i part : parts) _mm_stream_si128(destination++, part);
  };
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line_bytes);
  if (head != 0) std::memcpy(to, from, head);
  to += head, from += head, bytes -= head;
  // Four runs at once keep more prefetchers busy. They start a quarter of a page apart, because a
  // load waits for a streaming store to the same place in another page.
  const std::size_t pages = bytes / 4 / page_bytes;
  const std::size_t run = pages == 0 ? 0 : pages * page_bytes - page_bytes / 4;
  for (std::size_t at = 0; at < run; at += line_bytes) {
    for (std::size_t index = 0; index < 4; ++index) stream_line(index * run + at);
  }
  const std::size_t lines = bytes / line_bytes * line_bytes;
  for (std::size_t at = 4 * run; at < lines; at += line_bytes) stream_line(at);
  to += lines, from += lines, bytes -= lines;
#endif
  if (bytes != 0) std::memcpy(to, from, bytes);
}

/// For a destination just ahead of its source within a page. Going forwards, each load seems to
/// depend on the store before it, and the `rep movsb` in glibc's memcpy crawls on AMD processors.
[[gnu::noinline]] void copy_trailing(std::byte* to, const std::byte* from,
                                     std::size_t bytes) noexcept {
  static const VectorSet& set = widest_up_to(set_names.size() - 1);
  set.copy_backwards(to, from, bytes);
}

}  // namespace

const VectorSet* find_set(std::string_view name) { return usable_sets()[index_of(name)]; }

const VectorSet& choose_set() {
  return widest_up_to(index_of(setting("TENSORBUS_VECTORS").value_or("avx512")));
}

Reducer reducer_in(const VectorSet& set, DType dtype, ReduceOp op) {
  const auto index = static_cast<std::size_t>(op);
  const Reducer reducer = index < op_count ? reducers_of(set, dtype)[index] : nullptr;
  if (reducer == nullptr) fail_lacking(dtype, op);
  return reducer;
}

}  // namespace vectors

Reducer reducer_for(DType dtype, ReduceOp op) {
  static const vectors::VectorSet& set = vectors::choose_set();
  return vectors::reducer_in(set, dtype, op);
}

[[gnu::noinline]] void stream_rows(std::byte* to, const std::byte* from, Axis rows,
                                   std::int64_t bytes) noexcept {
  using namespace vectors;
  constexpr auto page = std::int64_t{page_bytes};
  // The processor cannot tell where the next row starts, and a short one ends before it catches on.
  const bool short_rows = rows.length > 1 && bytes < 4 * page;
  const std::int64_t ahead =
      short_rows ? divide_up(page / 2, bytes) * rows.source : 8 * std::int64_t{line_bytes};
  for (std::int64_t row = 0; row < rows.length; ++row) {
    copy_streaming(to + row * rows.destination, from + row * rows.source,
                   static_cast<std::size_t>(bytes), ahead);
  }
#ifdef __x86_64__
  _mm_sfence();
#endif
}

void copy_bytes(std::byte* to, const std::byte* from, std::int64_t bytes, Stores stores) noexcept {
  using namespace vectors;
  const auto size = static_cast<std::size_t>(bytes);
  if (size >= page_bytes / 2) {
    if (stores == Stores::streaming) return stream_rows(to, from, {1, 0, 0}, bytes);
    const std::size_t ahead =
        (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) %
        page_bytes;
    if (ahead != 0 && ahead < line_bytes) return copy_trailing(to, from, size);
  }
  if (size != 0) std::memcpy(to, from, size);
}

}  // namespace tensorbus

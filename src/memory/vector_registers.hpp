// Vectors as wide as the including file's compiler flags allow. In this header and those built on
// it, everything has internal linkage, or the linker could give one width's code to another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __AVX2__
// GCC 12 warns of the undefined vectors that its own AVX-512 header passes (GCC bug 105593).
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tensorbus::vectors {
namespace {

#ifdef __AVX512F__
constexpr std::size_t width = 64;
#elif defined(__AVX2__)
constexpr std::size_t width = 32;
#else
constexpr std::size_t width = 16;
#endif

template <class Lane>
struct VectorOf {
  using Type [[gnu::vector_size(width)]] = Lane;
};
template <class Lane>
using Vector = typename VectorOf<Lane>::Type;

/// Elements as they lie in memory.
using Raw = Vector<std::uint64_t>;
using Words = Vector<std::int32_t>;
using Floats = Vector<float>;
using Doubles = Vector<double>;

template <class To, class From>
To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Value = Raw>
Value load(const std::byte* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
void store(std::byte* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

/// The address must be aligned to the width.
inline void stream(std::byte* to, Raw value) {
#ifdef __AVX512F__
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), as<__m512i>(value));
#elif defined(__AVX2__)
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), as<__m256i>(value));
#elif defined(__x86_64__)
  _mm_stream_si128(reinterpret_cast<__m128i*>(to), as<__m128i>(value));
#else
  store(to, value);  // Arm cores notice a run of whole lines by themselves
#endif
}

/// Without this, a later release store could overtake what was streamed.
inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

/// The most of `bytes` that load_piece and store_piece can move at once.
inline std::size_t piece_of(std::size_t bytes) {
  if (bytes >= 16) return bytes >= width ? width : 16;
  return std::size_t{1} << (63 - __builtin_clzll(bytes));
}

[[gnu::noinline]] inline Raw load_piece(const std::byte* from, std::size_t bytes) {
  if (bytes == 8) return Raw{load<std::uint64_t>(from)};
  if (bytes == 4) return Raw{load<std::uint32_t>(from)};
  if (bytes == width) return load(from);
  if (bytes == 16) return Raw{load<std::uint64_t>(from), load<std::uint64_t>(from + 8)};
  return Raw{bytes == 2 ? load<std::uint16_t>(from) : std::uint64_t{load<std::uint8_t>(from)}};
}

[[gnu::noinline]] inline void store_piece(std::byte* to, std::size_t bytes, Raw value) {
  if (bytes == 8) return store(to, value[0]);
  if (bytes == 4) return store(to, static_cast<std::uint32_t>(value[0]));
  if (bytes == width) return store(to, value);
  if (bytes == 16) return store(to, __builtin_shufflevector(value, value, 0, 1));
  if (bytes == 2) return store(to, static_cast<std::uint16_t>(value[0]));
  store(to, static_cast<std::uint8_t>(value[0]));
}

/// While it lives, the thread rounds to nearest, keeps subnormals and traps on nothing.
class StandardArithmetic {
 public:
  StandardArithmetic() {
    if (differs()) write(standard);
  }
  StandardArithmetic(const StandardArithmetic&) = delete;
  StandardArithmetic& operator=(const StandardArithmetic&) = delete;
  ~StandardArithmetic() {
    if (differs()) write(saved_);
  }

 private:
  // The memory clobbers keep the loads and stores, and so the arithmetic, between the two writes.
#ifdef __x86_64__
  using Mode = std::uint32_t;
  static constexpr Mode standard = 0x1F80;
  static constexpr Mode status_flags = 0x3F;
  static Mode read() { return _mm_getcsr(); }
  static void write(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#else
  using Mode = std::uint64_t;
  static constexpr Mode standard = 0;
  static constexpr Mode status_flags = 0;
  static Mode read() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  [[nodiscard]] bool differs() const { return (saved_ & ~status_flags) != standard; }

  Mode saved_ = read();
};

}  // namespace
}  // namespace tensorbus::vectors

// Runs the folds over memory.
#pragma once

#include "memory/vector_folds.hpp"
#include "memory/vector_set.hpp"

namespace tensorbus::vectors {
namespace {

constexpr std::size_t line_vectors = line_bytes / width;

template <class Fold>
[[gnu::noinline]] void fold_pieces(Fold fold, const Operands& operands, std::size_t at,
                                   std::size_t end) {
  const auto sources = operands.sources;
  for (std::size_t bytes = 0; at < end; at += bytes) {
    bytes = piece_of(end - at);
    auto folded = fold.read(load_piece(sources[0] + at, bytes));
    for (std::size_t index = 1; index < sources.size(); ++index) {
      folded = fold.combine(folded, fold.read(load_piece(sources[index] + at, bytes)));
    }
    const Raw result = fold.finish(folded, sources.size());
    for (std::byte* to : operands.destinations) store_piece(to + at, bytes, result);
  }
}

/// Each line is written whole before the next, or streaming to many places would send it in parts.
[[gnu::always_inline]] inline void store_line(std::byte* to, const Raw* line, bool streaming) {
  if (streaming && reinterpret_cast<std::uintptr_t>(to) % width == 0) {
    for (std::size_t index = 0; index < line_vectors; ++index)
      stream(to + index * width, line[index]);
  } else {
    for (std::size_t index = 0; index < line_vectors; ++index)
      store(to + index * width, line[index]);
  }
}

template <class Fold>
void fold_lines(Fold fold, const Operands operands, std::size_t at, std::size_t end) {
  using Folded = decltype(fold.read(Raw{}));
  constexpr std::size_t together = sizeof(Folded) == width ? line_vectors : 1;
  const auto sources = operands.sources;
  for (; at < end; at += line_bytes) {
    Raw line[line_vectors];
#pragma GCC unroll 1
    for (std::size_t first = 0; first < line_vectors; first += together) {
      const std::size_t offset = at + first * width;
      Folded folded[together];
      for (std::size_t index = 0; index < together; ++index) {
        folded[index] = fold.read(load(sources[0] + offset + index * width));
      }
      for (const std::byte* from : sources.subspan(1)) {
        for (std::size_t index = 0; index < together; ++index) {
          folded[index] =
              fold.combine(folded[index], fold.read(load(from + offset + index * width)));
        }
      }
      for (std::size_t index = 0; index < together; ++index) {
        line[first + index] = fold.finish(folded[index], sources.size());
      }
    }
    for (std::byte* to : operands.destinations) {
      store_line(to + at, line, operands.stores == Stores::streaming);
    }
  }
}

template <class Fold>
[[gnu::noinline]] void fold_long(Fold fold, const Operands& operands, std::size_t element_bytes) {
  const std::size_t bytes = static_cast<std::size_t>(operands.count) * element_bytes;
  std::size_t head = 0;
  if (bytes >= 8 * line_bytes && !operands.destinations.empty()) {
    head = -reinterpret_cast<std::uintptr_t>(operands.destinations[0]) % line_bytes;
    head &= ~(element_bytes - 1);
  }
  const std::size_t tail = bytes - (bytes - head) % line_bytes;
  if (head != 0) fold_pieces(fold, operands, 0, head);
  fold_lines(fold, operands, head, tail);
  if (tail != bytes) fold_pieces(fold, operands, tail, bytes);
  if (operands.stores == Stores::streaming) finish_streaming();
}

struct AnyArithmetic {};

/// The fold is passed on as a value, so that formats that differ only in numbers share their code.
template <auto Fold, std::size_t ElementBytes>
void reduce(const Operands& operands) noexcept {
  [[maybe_unused]] const std::conditional_t<Fold.rounds, StandardArithmetic, AnyArithmetic> mode{};
  const std::size_t bytes = static_cast<std::size_t>(operands.count) * ElementBytes;
  if (bytes < line_bytes) return fold_pieces(Fold, operands, 0, bytes);
  fold_long(Fold, operands, ElementBytes);
}

inline void copy_backwards(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  const auto copy_line = [=](std::size_t start) {
    for (std::size_t index = line_vectors; index-- > 0;) {
      store(to + start + index * width, load(from + start + index * width));
    }
  };
  copy_line(bytes - line_bytes);
  bytes -= reinterpret_cast<std::uintptr_t>(to + bytes) % line_bytes;
#pragma GCC unroll 4
  for (; bytes >= line_bytes; bytes -= line_bytes) copy_line(bytes - line_bytes);
  copy_line(0);
}

}  // namespace
}  // namespace tensorbus::vectors

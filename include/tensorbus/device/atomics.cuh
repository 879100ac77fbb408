// Atomics, by one thread, on a symmetric integer or float of 32 or 64 bits. They are relaxed:
// fence() orders them with other accesses.
#pragma once

#include <tensorbus/device/context.cuh>
#include <tensorbus/device/detail/numbers.cuh>

namespace tensorbus::gpu {

/// As the host's tensorbus::AtomicOp.
enum class AtomicOp : unsigned char {
  exchange,
  add,
  min,
  max,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
};

/// An element's earlier value, unless there was a fault.
template <class T>
struct Fetched {
  T value;
  bool ok;
};

namespace detail {

template <class T>
TB_DEVICE WordOf<T>* find_word(const Member& member, const T* element, int rank) {
  static_assert(Number<T>::kind != Kind::other, "atomics and signals are integers or floats");
  const u64 address = member.find({address_of(element), sizeof(T)}, rank, sizeof(T));
  return reinterpret_cast<WordOf<T>*>(address);
}

/// For what the hardware lacks, or does in another way than the host.
template <class T>
TB_DEVICE WordOf<T> fetch_combined(WordOf<T>* word, ReduceOp op, T value) {
  for (WordOf<T> seen = load(word);;) {
    const WordOf<T> expected = seen;
    const T result = combine(op, same_bits<T>(expected), value);
    seen = swap_if(word, expected, same_bits<WordOf<T>>(result));
    if (seen == expected) return seen;
  }
}

template <AtomicOp op, class T>
TB_DEVICE WordOf<T> update(WordOf<T>* word, T value) {
  static_assert(is_integer<T> || op < AtomicOp::bitwise_and, "bitwise atomics take integers");
  const auto bits = same_bits<WordOf<T>>(value);
  if (op == AtomicOp::exchange) return swap(word, bits);
  if (op == AtomicOp::bitwise_and) return fetch_and(word, bits);
  if (op == AtomicOp::bitwise_or) return fetch_or(word, bits);
  if (op == AtomicOp::bitwise_xor) return fetch_xor(word, bits);
  if (op == AtomicOp::min) return fetch_combined(word, ReduceOp::min, value);
  if (op == AtomicOp::max) return fetch_combined(word, ReduceOp::max, value);
  return is_integer<T> ? fetch_add(word, bits) : fetch_combined(word, ReduceOp::sum, value);
}

}  // namespace detail

template <AtomicOp op, class T>
TB_DEVICE Fetched<T> atomic(const Context& context, T* target, detail::Same<T> value, int rank) {
  auto* const word = detail::find_word(context.meeting, target, rank);
  if (word == nullptr) return {};
  return {detail::same_bits<T>(detail::update<op>(word, value)), true};
}

template <class T>
TB_DEVICE Fetched<T> atomic_load(const Context& context, const T* target, int rank) {
  const auto* const word = detail::find_word(context.meeting, target, rank);
  if (word == nullptr) return {};
  return {detail::same_bits<T>(detail::load(word)), true};
}

/// Stores `desired` if the element has the bits of `expected`.
template <class T>
TB_DEVICE Fetched<T> compare_exchange(const Context& context, T* target, detail::Same<T> expected,
                                      detail::Same<T> desired, int rank) {
  using detail::same_bits;
  using Word = detail::WordOf<T>;
  Word* const word = detail::find_word(context.meeting, target, rank);
  if (word == nullptr) return {};
  const Word seen = detail::swap_if(word, same_bits<Word>(expected), same_bits<Word>(desired));
  return {same_bits<T>(seen), true};
}

}  // namespace tensorbus::gpu

// Puts that announce themselves, and waits. A signal is a symmetric integer of 32 or 64 bits.
#pragma once

#include <tensorbus/device/atomics.cuh>
#include <tensorbus/device/transfers.cuh>

namespace tensorbus::gpu {

/// As the host's tensorbus::Compare.
enum class Compare : unsigned char { equal, not_equal, less, less_equal, greater, greater_equal };

inline constexpr int any_rank = detail::no_rank;

/// From set_to() or add_to().
template <class T>
struct SignalUpdate {
  static_assert(detail::is_integer<T>, "a signal is an integer");
  T* signal;
  T value;
  bool adds;
};

template <class T>
TB_DEVICE SignalUpdate<T> set_to(T* signal, detail::Same<T> value) {
  return {signal, value, false};
}

template <class T>
TB_DEVICE SignalUpdate<T> add_to(T* signal, detail::Same<T> value) {
  return {signal, value, true};
}

/// A put, and then an update of the rank's signal. Whoever sees the update sees the data, and all
/// that the scope wrote before.
template <class Scope = Thread, class T, class Signal>
TB_DEVICE bool put_signal(const Context& context, T* destination, const T* source, Count count,
                          SignalUpdate<Signal> update, int rank) {
  const detail::Member& member = context.meeting;
  auto* const word = detail::find_word(member, update.signal, rank);
  if (!detail::transfer<Scope, detail::Direction::put>(member, detail::range_of(destination, count),
                                                       detail::address_of(source), rank,
                                                       word != nullptr)) {
    return false;
  }
  if (Scope::share().index == 0) {
    const auto bits = static_cast<detail::WordOf<Signal>>(update.value);
    detail::order(member.one_device());  // release: the signal
    if (update.adds) {
      detail::fetch_add(word, bits);
    } else {
      detail::store(word, bits);
    }
  }
  return Scope::vote(true);
}

namespace detail {

template <class T>
TB_DEVICE bool compares(T seen, Compare compare, T value) {
  static_assert(is_integer<T>, "a signal is an integer");
  if (compare == Compare::equal) return seen == value;
  if (compare == Compare::not_equal) return seen != value;
  if (compare == Compare::less) return seen < value;
  if (compare == Compare::less_equal) return seen <= value;
  return compare == Compare::greater ? seen > value : seen >= value;
}

template <class T>
TB_DEVICE T read_signal(const Member& member, const WordOf<T>* word) {
  return static_cast<T>(load_acquire(word, member.one_device()));  // acquire: the signal
}

template <class T>
TB_DEVICE bool await_signal(const Member& member, const T* signal, Compare compare, T value,
                            int source) {
  const auto* const word = find_word(member, signal, member.team.rank);
  if (word == nullptr || (source != any_rank && !member.check_rank(source))) return false;
  const int writer = source == any_rank ? no_rank : member.members[source];
  return member.await(writer, static_cast<u64>(value), [&](u64& seen) {
    const T now = read_signal<T>(member, word);
    seen = static_cast<u64>(now);
    return compares(now, compare, value);
  });
}

}  // namespace detail

/// Waits until this rank's own signal compares so with the value. Given the rank that is to write,
/// it fails as soon as that rank has left.
template <class Scope = Thread, class T>
TB_DEVICE bool wait_until(const Context& context, const T* signal, Compare compare,
                          detail::Same<T> value, int source = any_rank) {
  Scope::vote(true);
  return Scope::vote(Scope::share().index != 0 ||
                     detail::await_signal(context.meeting, signal, compare, value, source));
}

/// Whether it does now. A loop round this has no limit, and does not notice a dead rank.
template <class T>
TB_DEVICE bool test(const Context& context, const T* signal, Compare compare,
                    detail::Same<T> value) {
  const auto* const word = detail::find_word(context.meeting, signal, context.rank());
  return word != nullptr &&
         detail::compares(detail::read_signal<T>(context.meeting, word), compare, value);
}

}  // namespace tensorbus::gpu

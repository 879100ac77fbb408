// What each row of the table of families does. A row's generic name, after "on", is its function
// here, and the row's element is T.
#pragma once

#include <bit>
#include <cmath>
#include <tuple>
#include <type_traits>

#include "compat/shmem/collectives.hpp"
#include "compat/shmem/ending.hpp"
#include "compat/shmem/waits.hpp"

namespace tensorbus::shmem {

template <std::size_t Size>
struct Bytes {
  std::byte bytes[Size];
};

/// The routines that take a context, or use the default one.
template <class T>
struct OneSided {
  const char* routine;
  shmem_ctx_t context;

  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

  [[nodiscard]] Target at(int pe) const { return {routine, context, pe}; }
  static bool is_short(std::size_t count) { return count <= UINT32_MAX; }
  T& to_fill(T* result) const { return required(routine, result); }
  T update(const T* address, Change how, T value, int pe) const {
    return std::bit_cast<T>(change(at(pe), address, how, std::bit_cast<Word>(value)));
  }

  void on_put(void* to, const void* from, std::size_t count, int pe) const {
    is_short(count) ? put_bytes(at(pe), to, from, count * sizeof(T))
                    : put(at(pe), to, from, {count, sizeof(T)});
  }
  void on_get(void* to, const void* from, std::size_t count, int pe) const {
    is_short(count) ? get_bytes(at(pe), to, from, count * sizeof(T))
                    : get(at(pe), to, from, {count, sizeof(T)});
  }
  void on_put_nbi(auto... all) const { on_put(all...); }
  void on_get_nbi(auto... all) const { on_get(all...); }
  void on_put_signal(void* to, const void* from, std::size_t count, std::uint64_t* address,
                     std::uint64_t value, int operation, int pe) const {
    on_put(to, from, count, pe);
    signal(at(pe), address, value, operation);
  }
  void on_put_signal_nbi(auto... all) const { on_put_signal(all...); }
  void on_iput(void* to, const void* from, std::ptrdiff_t to_step, std::ptrdiff_t from_step,
               std::size_t count, int pe) const {
    put(at(pe), to, from, {count, sizeof(T)}, {to_step, from_step});
  }
  void on_iget(void* to, const void* from, std::ptrdiff_t to_step, std::ptrdiff_t from_step,
               std::size_t count, int pe) const {
    get(at(pe), to, from, {count, sizeof(T)}, {to_step, from_step});
  }
  void on_p(T* to, T value, int pe) const { on_put(to, &value, 1, pe); }
  T on_g(const T* from, int pe) const {
    T value;
    on_get(&value, from, 1, pe);
    return value;
  }

  T on_atomic_fetch(const T* from, int pe) const { return update(from, Change::none, 0, pe); }
  T on_atomic_swap(T* to, T value, int pe) const { return update(to, Change::set, value, pe); }
  T on_atomic_fetch_inc(T* to, int pe) const { return update(to, Change::add, 1, pe); }
  T on_atomic_fetch_add(T* to, T value, int pe) const { return update(to, Change::add, value, pe); }
  T on_atomic_fetch_and(T* to, T value, int pe) const {
    return update(to, Change::bitwise_and, value, pe);
  }
  T on_atomic_fetch_or(T* to, T value, int pe) const {
    return update(to, Change::bitwise_or, value, pe);
  }
  T on_atomic_fetch_xor(T* to, T value, int pe) const {
    return update(to, Change::bitwise_xor, value, pe);
  }
  T on_atomic_compare_swap(T* to, T expected, T desired, int pe) const {
    return std::bit_cast<T>(
        compare_swap(at(pe), to, std::bit_cast<Word>(expected), std::bit_cast<Word>(desired)));
  }

  void on_atomic_set(auto... all) const { on_atomic_swap(all...); }
  void on_atomic_inc(auto... all) const { on_atomic_fetch_inc(all...); }
  void on_atomic_add(auto... all) const { on_atomic_fetch_add(all...); }
  void on_atomic_and(auto... all) const { on_atomic_fetch_and(all...); }
  void on_atomic_or(auto... all) const { on_atomic_fetch_or(all...); }
  void on_atomic_xor(auto... all) const { on_atomic_fetch_xor(all...); }

  void on_atomic_fetch_nbi(T* old, auto... rest) const { to_fill(old) = on_atomic_fetch(rest...); }
  void on_atomic_swap_nbi(T* old, auto... rest) const { to_fill(old) = on_atomic_swap(rest...); }
  void on_atomic_fetch_inc_nbi(T* old, auto... rest) const {
    to_fill(old) = on_atomic_fetch_inc(rest...);
  }
  void on_atomic_fetch_add_nbi(T* old, auto... rest) const {
    to_fill(old) = on_atomic_fetch_add(rest...);
  }
  void on_atomic_fetch_and_nbi(T* old, auto... rest) const {
    to_fill(old) = on_atomic_fetch_and(rest...);
  }
  void on_atomic_fetch_or_nbi(T* old, auto... rest) const {
    to_fill(old) = on_atomic_fetch_or(rest...);
  }
  void on_atomic_fetch_xor_nbi(T* old, auto... rest) const {
    to_fill(old) = on_atomic_fetch_xor(rest...);
  }
  void on_atomic_compare_swap_nbi(T* old, auto... rest) const {
    to_fill(old) = on_atomic_compare_swap(rest...);
  }

  T on_fetch(auto... all) const { return on_atomic_fetch(all...); }
  void on_set(auto... all) const { on_atomic_swap(all...); }
  T on_swap(auto... all) const { return on_atomic_swap(all...); }
  T on_cswap(auto... all) const { return on_atomic_compare_swap(all...); }
  void on_inc(auto... all) const { on_atomic_fetch_inc(all...); }
  T on_finc(auto... all) const { return on_atomic_fetch_inc(all...); }
  void on_add(auto... all) const { on_atomic_fetch_add(all...); }
  T on_fadd(auto... all) const { return on_atomic_fetch_add(all...); }
};

template <class T>
struct Waits : OneSided<T> {
  /// The value is one T, or an array of them.
  template <class Value>
  Condition where(T* variables, std::size_t count, const int* status, int comparison,
                  const Value& value) const {
    constexpr bool is_array = std::is_pointer_v<Value>;
    const void* values = &value;
    if constexpr (is_array) values = value;
    return {this->routine, variables, count,     status,     comparison,
            values,        is_array,  sizeof(T), order_of<T>};
  }

  void on_wait_until_all(auto... all) const {
    std::ignore = all_hold(where(all...), Patience::wait);
  }
  int on_test_all(auto... all) const { return all_hold(where(all...), Patience::test) ? 1 : 0; }
  std::size_t on_wait_until_any(auto... all) const {
    return find_any(where(all...), Patience::wait);
  }
  std::size_t on_test_any(auto... all) const { return find_any(where(all...), Patience::test); }
  std::size_t on_wait_until_some(T* first, std::size_t count, std::size_t* found,
                                 auto... rest) const {
    return find_some(where(first, count, rest...), found, Patience::wait);
  }
  std::size_t on_test_some(T* first, std::size_t count, std::size_t* found, auto... rest) const {
    return find_some(where(first, count, rest...), found, Patience::test);
  }

  void on_wait_until_all_vector(auto... all) const { on_wait_until_all(all...); }
  int on_test_all_vector(auto... all) const { return on_test_all(all...); }
  std::size_t on_wait_until_any_vector(auto... all) const { return on_wait_until_any(all...); }
  std::size_t on_test_any_vector(auto... all) const { return on_test_any(all...); }
  std::size_t on_wait_until_some_vector(auto... all) const { return on_wait_until_some(all...); }
  std::size_t on_test_some_vector(auto... all) const { return on_test_some(all...); }

  void on_wait_until(T* one, auto... rest) const { on_wait_until_all(one, 1U, nullptr, rest...); }
  int on_test(T* one, auto... rest) const { return on_test_all(one, 1U, nullptr, rest...); }
  void on_wait(T* one, T value) const { on_wait_until(one, SHMEM_CMP_NE, value); }
};

template <class T>
void fold(void* results, const void* operands, std::size_t count, ReduceOp op) noexcept {
  for (std::size_t index = 0; index < count; ++index) {
    T& result = static_cast<T*>(results)[index];
    const T operand = static_cast<const T*>(operands)[index];
    if (op == ReduceOp::sum) result += operand;
    if (op == ReduceOp::prod) result *= operand;
    if constexpr (std::is_floating_point_v<T>) {
      const bool wins =
          op == ReduceOp::min ? operand < result : op == ReduceOp::max && operand > result;
      if (wins || (std::isnan(operand) && op >= ReduceOp::min)) result = operand;
    }
  }
}

/// Every routine. A collective returns 0, because an error ends the job.
template <class T>
struct Typed : Waits<T> {
  Collective call(const Members& members, void* to, const void* from, std::size_t count) const {
    return {this->routine, members, to, from, {count, sizeof(T)}};
  }
  int reduce_with(ReduceOp op, auto... all) const {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, long double>) {
      reduce(call(all...), dtype_of<T>, op);
    } else {
      reduce(call(all...), fold<T>, op);
    }
    return 0;
  }

  int on_collect(auto... all) const { return collect(call(all...)), 0; }
  int on_fcollect(auto... all) const { return collect_evenly(call(all...)), 0; }
  int on_alltoall(auto... all) const { return all_to_all(call(all...), {1, 1}), 0; }
  int on_alltoalls(const Members& members, void* to, const void* from, std::ptrdiff_t to_step,
                   std::ptrdiff_t from_step, std::size_t count) const {
    return all_to_all(call(members, to, from, count), {to_step, from_step}), 0;
  }
  int on_broadcast(const Members& members, void* to, const void* from, std::size_t count,
                   int root) const {
    return broadcast(call(members, to, from, count), root), 0;
  }

  int on_and_reduce(auto... all) const { return reduce_with(ReduceOp::bitwise_and, all...); }
  int on_or_reduce(auto... all) const { return reduce_with(ReduceOp::bitwise_or, all...); }
  int on_xor_reduce(auto... all) const { return reduce_with(ReduceOp::bitwise_xor, all...); }
  int on_min_reduce(auto... all) const { return reduce_with(ReduceOp::min, all...); }
  int on_max_reduce(auto... all) const { return reduce_with(ReduceOp::max, all...); }
  int on_sum_reduce(auto... all) const { return reduce_with(ReduceOp::sum, all...); }
  int on_prod_reduce(auto... all) const { return reduce_with(ReduceOp::prod, all...); }
};

}  // namespace tensorbus::shmem

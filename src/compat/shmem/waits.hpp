// Waits and tests on this PE's own symmetric variables. An error ends the job.
#pragma once

#include <compare>
#include <cstddef>

namespace tensorbus::shmem {

/// A comparison of each of some variables, of any integer type.
struct Condition {
  using Order = std::strong_ordering (*)(const void* variable, const void* value) noexcept;

  const char* routine;
  const void* variables;
  std::size_t count;
  /// Those with a status other than 0 are left out. It may be null.
  const int* status;
  int comparison;
  /// One for all, or one for each.
  const void* values;
  bool has_value_for_each;
  std::size_t bytes_each;
  Order order;
};

template <class T>
std::strong_ordering order_of(const void* variable, const void* value) noexcept {
  return __atomic_load_n(static_cast<const T*>(variable), __ATOMIC_ACQUIRE) <=>
         *static_cast<const T*>(value);
}

enum class Patience : bool { test, wait };

[[nodiscard]] bool all_hold(const Condition& condition, Patience patience);
/// SIZE_MAX if none does.
[[nodiscard]] std::size_t find_any(const Condition& condition, Patience patience);
/// Returns how many indices it wrote.
[[nodiscard]] std::size_t find_some(const Condition& condition, std::size_t* indices,
                                    Patience patience);

}  // namespace tensorbus::shmem

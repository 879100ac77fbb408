// Groups whose ranks are threads of the test.
#pragma once

#include <cstdint>
#include <functional>
#include <tensorbus/group.hpp>
#include <vector>

#include "support.hpp"

namespace test {

/// Runs the body with each number below the count, each in a thread of its own. An exception fails
/// the test.
void on_threads(int count, const std::function<void(int number)>& body);

/// Whether on_ranks() spreads its ranks over two buses, which are linked through loopback.
[[nodiscard]] bool is_on_two_hosts();

/// Runs the body on each rank of a new group, which a rank leaves when its body ends. An exception
/// also aborts the group, so that no rank is left waiting.
void on_ranks(int size, const std::function<void(const tb::Group& group)>& body);

/// A tensor of ordinary memory, which owns a copy of the values.
template <class T>
[[nodiscard]] tb::Tensor ordinary(std::vector<T> values) {
  const auto kept = std::make_shared<std::vector<T>>(std::move(values));
  return tb::from_blob(kept->data(), {std::ssize(*kept)}, tb::dtype_of<T>,
                       {.deleter = [kept](void*) {}});
}

/// Collective: a symmetric tensor, which every rank has filled by the time that any returns.
template <class T>
[[nodiscard]] tb::Tensor symmetric(const tb::Group& group, std::vector<T> values) {
  const tb::Tensor tensor = group.empty({std::ssize(values)}, tb::dtype_of<T>);
  tb::copy(tensor, ordinary(std::move(values)));
  group.barrier();
  return tensor;
}

/// The elements of a contiguous host tensor.
template <class T>
[[nodiscard]] std::vector<T> values_of(const tb::Tensor& tensor) {
  const T* first = tensor.data<const T>();
  return {first, first + tensor.size()};
}

[[nodiscard]] inline int next_rank(const tb::Group& group) {
  return (group.rank() + 1) % group.size();
}
[[nodiscard]] inline int previous_rank(const tb::Group& group) {
  return (group.rank() + group.size() - 1) % group.size();
}

/// Collective: expects an all-reduce to give the right sum.
void expect_working(const tb::Group& group);

}  // namespace test

// What each collective means, as trials on random data.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "trials.hpp"

namespace test {

enum class Collective : std::uint8_t {
  broadcast,
  all_gather,
  uneven_all_gather,
  all_to_all,
  uneven_all_to_all,
  all_reduce,
  reduce,
  reduce_scatter,
};

[[nodiscard]] const char* name_of(Collective collective);

class TrialMaker {
 public:
  /// --gtest_random_seed gives other trials.
  explicit TrialMaker(int ranks);

  /// The count is of the elements in a block, or in the longest block. Only reductions use the op.
  [[nodiscard]] Trial make(Collective collective, tb::DType dtype, std::size_t count,
                           tb::ReduceOp op);

  [[nodiscard]] std::size_t below(std::size_t limit) { return random_() % limit; }
  [[nodiscard]] auto one_of(const auto& choices) { return choices[below(choices.size())]; }

 private:
  using Lengths = std::vector<std::size_t>;

  [[nodiscard]] ByteSpan source(tb::DType dtype, std::size_t bytes);
  [[nodiscard]] Lengths lengths(tb::DType dtype, std::size_t count, bool even);

  [[nodiscard]] Trial broadcast(tb::DType dtype, std::size_t count);
  [[nodiscard]] Trial all_gather(tb::DType dtype, std::size_t count, bool even);
  [[nodiscard]] Trial all_to_all(tb::DType dtype, std::size_t count, bool even);
  /// With every rank given the whole result, and no call.
  [[nodiscard]] Trial reduction(tb::DType dtype, std::size_t count, tb::ReduceOp op);
  [[nodiscard]] Trial all_reduce(tb::DType dtype, std::size_t count, tb::ReduceOp op);
  [[nodiscard]] Trial reduce(tb::DType dtype, std::size_t count, tb::ReduceOp op);
  [[nodiscard]] Trial reduce_scatter(tb::DType dtype, std::size_t count, tb::ReduceOp op);

  std::size_t ranks_;
  std::mt19937_64 random_;
};

}  // namespace test

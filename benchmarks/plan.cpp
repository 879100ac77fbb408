// Plans one rank's share of 50,000 tensors, from 512 ranks to 64, as reshard and read_into do. For
// each line of input it prints the seconds, the pieces, and the bytes that the plans hold.
// cases/plan.py drives it.

#include <malloc.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <tensorbus/wait.hpp>
#include <vector>

#include "layout/planner.hpp"

namespace tb = tensorbus;
using Clock = std::chrono::steady_clock;

namespace {

constexpr std::int64_t tensor_count = 50'000;
constexpr int own_rank = 37;

tb::Layout sharded(std::size_t rank_count, int dimension) {
  std::vector<int> ranks(rank_count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return {tb::Mesh(ranks), {tb::Shard{dimension}}};
}

/// Goes through the pieces, as whoever uses a plan must. That is timed too.
std::size_t count_and_check(const tb::CompactPlan& plan) {
  std::int64_t missing = plan.local_shape.value()[0] * plan.local_shape.value()[1];
  plan.for_each_piece([&](const tb::Piece& piece) { missing -= piece.shape[0] * piece.shape[1]; });
  if (missing != 0) throw std::runtime_error("a plan does not fill its tensor");
  return plan.piece_count();
}

std::size_t allocated_bytes() { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; }

/// Each expert has two tensors that stay in rows, and one that the engine splits by columns, which
/// takes a piece from every one of the 512 ranks.
void plan_model(std::int64_t shape_count, bool has_columns) {
  const tb::Layout trainer = sharded(512, 0);
  const tb::Layout rows = sharded(64, 0);
  const tb::Layout columns = has_columns ? sharded(64, 1) : rows;
  std::size_t pieces = 0;
  const std::size_t before = allocated_bytes();
  const auto start = Clock::now();
  tb::Planner planner;
  for (std::int64_t index = 0; index < tensor_count; ++index) {
    const std::int64_t hidden = 7168 + 64 * (index / 3 % shape_count);
    pieces += count_and_check(
        index % 3 == 2 ? planner.plan({hidden, 2048}, trainer, columns, own_rank)
                       : planner.plan({2048 << (index % 3), hidden}, trainer, rows, own_rank));
  }
  const double seconds = tb::Duration(Clock::now() - start).count();
  std::cout << seconds << ' ' << pieces << ' ' << allocated_bytes() - before << '\n' << std::flush;
}

}  // namespace

int main() try {
  std::int64_t shape_count = 0;
  for (std::string engine; std::cin >> shape_count >> engine;) {
    plan_model(shape_count, engine == "columns");
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

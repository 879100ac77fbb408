// Copies and reductions between regions of one shape, whole or a range of elements at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "memory/copy_program.hpp"

namespace tensorbus::resharding {

struct Move {
  /// The destination, and then the sources. None is empty.
  std::vector<Region> regions;
  /// Without it, there is one source.
  std::optional<ReduceOp> reduction{};

  /// Throws if it would split a byte, or needs a cast that does not exist.
  void check() const;
  /// Joins the dimensions that continue each other in every region. At least one is left.
  void simplify();

  void add_to(CopyProgram& program) const;
  /// The boxes that hold the elements from `first`, short of `last`, in row-major order.
  [[nodiscard]] std::vector<Move> range(std::int64_t first, std::int64_t last) const;
};

}  // namespace tensorbus::resharding

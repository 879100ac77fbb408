#pragma once

#include <functional>
#include <tensorbus/plan.hpp>

#include "memory/copy_program.hpp"

namespace tensorbus {

/// A box of a local tensor.
[[nodiscard]] Region box_of(const Region& local, const Shape& start, const Shape& shape);

/// Adds all that fills a local tensor. `source` gives a rank's local tensor.
void add_plan(CopyProgram& program, const Plan& plan, const Region& destination,
              const std::function<Region(int rank)>& source);

}  // namespace tensorbus

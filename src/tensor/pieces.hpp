#pragma once

#include <functional>
#include <tensorbus/plan.hpp>

#include "memory/copy_program.hpp"

namespace tensorbus {

/// Adds all that fills a local tensor. `source` gives a rank's local tensor.
void add_plan(CopyProgram& program, const Plan& plan, const Region& destination,
              const std::function<Region(int rank)>& source);

}  // namespace tensorbus

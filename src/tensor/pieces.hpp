#pragma once

#include <tensorbus/tensor.hpp>

#include "memory/copy_program.hpp"

namespace tensorbus {

/// A box of a local tensor.
[[nodiscard]] Region box_of(const Region& local, const Shape& start, const Shape& shape);

}  // namespace tensorbus

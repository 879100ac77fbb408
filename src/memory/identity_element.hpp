#pragma once

#include <cstddef>
#include <tensorbus/dtype.hpp>
#include <vector>

namespace tensorbus {

/// The bytes of a Plan's fill, which is 1, 0 or -0.0, in a dtype that has reductions.
[[nodiscard]] std::vector<std::byte> element_of(double fill, DType dtype);

}  // namespace tensorbus

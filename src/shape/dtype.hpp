#pragma once

#include <tensorbus/dtype.hpp>

namespace tensorbus {

/// Throws InvalidArgument unless DLPack defines the type.
void check_dtype(DType dtype);

}  // namespace tensorbus

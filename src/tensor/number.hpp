#pragma once

#include <cstdint>
#include <tensorbus/kernel.hpp>

namespace tensorbus {

/// The number as that type, in the low bits. A float is rounded. It throws where an integer would
/// change, a fraction be dropped, or a finite number become infinite.
[[nodiscard]] std::uint64_t bits_of_number(const Argument::Number& number, DType type);

}  // namespace tensorbus

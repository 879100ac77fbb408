#pragma once

#include <span>

#include "memory/transfer.hpp"

namespace tensorbus {

/// One transfer within host memory, on this thread.
void copy_on_host(const Transfer& transfer);

/// Many, on as many threads as they are worth.
void copy_on_host(std::span<const Transfer> transfers);

}  // namespace tensorbus

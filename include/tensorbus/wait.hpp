#pragma once

#include <chrono>
#include <tensorbus/api.hpp>

namespace tensorbus {

/// How long a call may wait. Any std::chrono duration converts to it.
using Duration = std::chrono::duration<double>;

inline constexpr Duration forever = Duration::max();

/// Installs a function that every waiting thread calls at least ten times a second. If it throws,
/// the wait ends with that exception. A program that handles SIGINT itself uses it to yield to
/// Ctrl-C. Null removes it.
TB_API void set_interrupt_check(void (*check)()) noexcept;

}  // namespace tensorbus

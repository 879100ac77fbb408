// The parent of a job's ranks. It is a child of the command, so that when either of the two is
// killed, the other is there to end the ranks and what they started.
#pragma once

#include <sys/types.h>

#include <csignal>

#include "commands.hpp"

namespace tensorbus::cli {

/// Runs the job, ends all that it leaves, and returns the command's status. Call it in a child of
/// `command` that has every signal blocked. The ranks start with `blocked` as their signal mask.
[[nodiscard]] int supervise(const Arguments& arguments, pid_t command, const sigset_t& blocked);

/// Has the supervisor signal each rank. With `group_has_it`, it passes over the ranks that are in
/// the caller's process group.
void relay_signal(pid_t supervisor, int number, bool group_has_it);

}  // namespace tensorbus::cli

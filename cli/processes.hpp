#pragma once

#include <sys/types.h>

#include <csignal>
#include <set>
#include <span>
#include <string>

namespace tensorbus::cli {

using Processes = std::set<pid_t>;

[[noreturn]] void fail_system(const char* action);

[[nodiscard]] sigset_t signal_set(std::span<const int> numbers);

/// From now on, a descendant whose parent ends becomes this process's child.
void adopt_orphans();

/// This process's children, less the daemons: those that, like a keeper, have left its session.
[[nodiscard]] Processes attached_children();

/// Kills and reaps them. Those that it may not signal are taken out of the set.
void kill_children(Processes& children);

/// Kills the attached children, then the orphans that they leave, and so on.
void kill_descendants(const Processes& spared = {});

/// The wait status of a process that has begun to end, or else 0. waitpid tells it only once all
/// the process's memory is freed.
[[nodiscard]] int coming_status(pid_t process);

/// A wait status as a shell gives it.
[[nodiscard]] int shell_status(int status);
/// "exited with status 3", "was killed by signal 9 (Killed)"
[[nodiscard]] std::string show_end(int status);

}  // namespace tensorbus::cli

// The command's own part in `run`: it takes the signals, and waits for the supervisor.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "commands.hpp"
#include "output.hpp"
#include "processes.hpp"
#include "supervisor.hpp"

namespace tensorbus::cli {
namespace {

/// A terminal signals its whole foreground group, except that it hangs up on the session's leader.
bool reached_the_group(const siginfo_t& received) {
  return received.si_code == SI_KERNEL &&
         !(received.si_signo == SIGHUP && ::getsid(0) == ::getpid());
}

int relay_until_it_ends(pid_t supervisor, const sigset_t& awaited) {
  int status = 0;
  while (::waitpid(supervisor, &status, WNOHANG) == 0) {
    siginfo_t received{};
    const int number = ::sigwaitinfo(&awaited, &received);
    if (number > 0 && number != SIGCHLD) {
      relay_signal(supervisor, number, reached_the_group(received));
    }
  }
  return status;
}

}  // namespace

void run_ranks(const Arguments& arguments) {
  // Where it is inherited as ignored, waitpid would have no status to give.
  std::signal(SIGCHLD, SIG_DFL);
  // A shell that execs this command hands over its other jobs.
  const Processes inherited = attached_children();
  adopt_orphans();
  sigset_t everything;
  sigset_t blocked;
  ::sigfillset(&everything);
  ::sigprocmask(SIG_SETMASK, &everything, &blocked);
  const pid_t command = ::getpid();
  const pid_t supervisor = ::fork();
  if (supervisor < 0) fail_system("cannot start the ranks: fork");
  if (supervisor == 0) ::_exit(supervise(arguments, command, blocked));

  const sigset_t awaited =
      signal_set(std::array{SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2});
  ::sigprocmask(SIG_SETMASK, &awaited, nullptr);
  const int status = relay_until_it_ends(supervisor, awaited);
  if (WIFSIGNALED(status)) {
    kill_descendants(inherited);
    print_error("the ranks were killed, because their parent " + show_end(status));
  }
  ::_exit(shell_status(status));
}

}  // namespace tensorbus::cli

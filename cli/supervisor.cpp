#include "supervisor.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <map>
#include <optional>

#include "output.hpp"
#include "processes.hpp"
#include "rank_starter.hpp"

namespace tensorbus::cli {
namespace {

/// For the likes of a `tee`, which ends by itself once it has written a rank's last output.
constexpr Duration time_to_drain = std::chrono::seconds(1);

bool has_terminal() {
  const int terminal = ::open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  return terminal >= 0 && ::close(terminal) == 0;
}

/// An uncaught PeerDied ends a rank with a status or with SIGABRT, and never like this.
bool was_struck_down(int status) { return WIFSIGNALED(status) && WTERMSIG(status) != SIGABRT; }

/// Where ranks whose group fails write the rank at fault. It lasts as long as this process.
class BlameFile {
 public:
  BlameFile() {
    const std::string path = text("/proc/{}/fd/{}", ::getpid(), file_);
    if (file_ < 0 || ::setenv("TENSORBUS_BLAME", path.c_str(), 1) != 0) fail_system("memfd_create");
  }

  [[nodiscard]] std::optional<int> first() const {
    std::int32_t rank = 0;
    return ::pread(file_, &rank, sizeof rank, 0) == sizeof rank ? std::optional(rank)
                                                                : std::nullopt;
  }

 private:
  int file_ = ::memfd_create("tensorbus-blame", MFD_CLOEXEC);
};

class Supervisor {
 public:
  explicit Supervisor(pid_t command) : command_(command) {
    adopt_orphans();
    ::prctl(PR_SET_PDEATHSIG, static_cast<unsigned long>(SIGCHLD));
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  ~Supervisor() {
    Processes ranks = running_ranks();
    kill_children(ranks);
    kill_descendants();
  }

  /// Only the command's process group can read its terminal, so if there is one the ranks stay in
  /// that group. Otherwise they leave, or a signal to the group would reach them twice. This
  /// process always leaves, to outlive a SIGKILL to the group.
  void start(RankStarter starter, int size) {
    if (!has_terminal()) ::setpgid(0, 0);
    for (int rank = 0; rank < size && !is_abandoned(); ++rank) ranks_[starter.start(rank)] = rank;
    ::setpgid(0, 0);
  }

  [[nodiscard]] int finish(Duration grace) {
    wait(Duration::max(), [&] { return ranks_.empty() || first_failure_; });
    wait(grace, [&] { return ranks_.empty(); });
    announce();
    if (ranks_.empty()) {
      wait(std::min(grace, time_to_drain), [] { return attached_children().empty(); });
    }
    Processes warned;
    wait(grace, [&] {
      Processes left = attached_children();
      left.merge(running_ranks());
      for (const pid_t process : left) {
        if (warned.insert(process).second) ::kill(process, SIGTERM);
      }
      return left.empty();
    });
    return status_;
  }

 private:
  [[nodiscard]] bool is_abandoned() const { return ::getppid() != command_; }

  [[nodiscard]] Processes running_ranks() const {
    Processes running;
    for (const auto& [process, rank] : ranks_) running.insert(process);
    return running;
  }

  /// Reaps and relays meanwhile. Once the command has died, nothing is waited for.
  void wait(Duration limit, const std::function<bool()>& done) {
    const sigset_t awaited = signal_set(std::array{SIGCHLD, SIGRTMIN});
    const auto start = std::chrono::steady_clock::now();
    for (reap(); !is_abandoned() && !done(); reap()) {
      const Duration left = limit - (std::chrono::steady_clock::now() - start);
      if (left <= Duration::zero()) return;
      const timespec pause{0, static_cast<long>(std::min(left.count(), 0.999) * 1e9)};
      siginfo_t received{};
      if (::sigtimedwait(&awaited, &received, &pause) == SIGRTMIN && received.si_code == SI_QUEUE) {
        pass_on(received.si_value.sival_int);
      }
    }
  }

  /// The number is negated if the command's group has had the signal.
  void pass_on(int number) const {
    for (const auto& [process, rank] : ranks_) {
      if (number > 0 || ::getpgid(process) != command_group_) ::kill(process, std::abs(number));
    }
  }

  void reap() {
    int status = 0;
    for (pid_t process = 0; (process = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto ended = ranks_.extract(process);
      if (!ended || status == 0) continue;
      failures_[ended.mapped()] = status;
      if (!first_failure_) first_failure_ = first_to_fail(ended.mapped(), status);
    }
    const auto is_blamed = [&](const auto& running) { return running.second == blame_.first(); };
    if (first_failure_ && std::ranges::none_of(ranks_, is_blamed)) announce();
  }

  /// Peers learn of a death at once, and may have exited before a large victim has.
  [[nodiscard]] int first_to_fail(int rank, int status) {
    for (const auto& [process, other] : ranks_) {
      if (was_struck_down(status)) break;
      if (const int coming = coming_status(process); was_struck_down(coming)) {
        rank = other;
        failures_[other] = status = coming;
      }
    }
    return rank;
  }

  /// A rank that its peers blame failed before them, if it has failed at all.
  void announce() {
    if (!first_failure_ || status_ != 0) return;
    const int blamed = blame_.first().value_or(-1);
    const int rank = failures_.contains(blamed) ? blamed : *first_failure_;
    status_ = shell_status(failures_.at(rank));
    print_error(text("rank {} {}", rank, show_end(failures_.at(rank))));
  }

  pid_t command_;
  pid_t command_group_ = ::getpgrp();
  /// Those not yet reaped.
  std::map<pid_t, int> ranks_;
  BlameFile blame_;
  /// By rank.
  std::map<int, int> failures_;
  std::optional<int> first_failure_;
  int status_ = 0;
};

}  // namespace

int supervise(const Arguments& arguments, pid_t command, const sigset_t& blocked) try {
  Supervisor supervisor(command);
  supervisor.start(RankStarter(arguments, blocked), arguments.ranks);
  return supervisor.finish(arguments.grace);
} catch (const NotStarted& error) {
  print_error(error.what());
  return error.code() == std::errc::no_such_file_or_directory ? 127 : 126;
}

// As a value, so that the supervisor never acts on a signal that was sent to the command as well.
void relay_signal(pid_t supervisor, int number, bool group_has_it) {
  ::sigqueue(supervisor, SIGRTMIN, {.sival_int = group_has_it ? -number : number});
}

}  // namespace tensorbus::cli

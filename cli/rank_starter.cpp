#include "rank_starter.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <random>

#include "output.hpp"
#include "processes.hpp"

namespace tensorbus::cli {
namespace {

void set_variables(std::initializer_list<const char*> names, const std::string& value) {
  for (const char* name : names) {
    if (::setenv(name, value.c_str(), 1) != 0) fail_system("setenv");
  }
}

/// Not a process id, which two containers on one bus may share.
std::string new_job_name() {
  std::random_device random;
  return text("run-{:08x}{:08x}", random(), random());
}

bool empty_the_input() {
  ::close(STDIN_FILENO);
  return ::open("/dev/null", O_RDONLY) == STDIN_FILENO;
}

}  // namespace

RankStarter::RankStarter(const Arguments& arguments, const sigset_t& blocked)
    : words_{arguments.name}, blocked_(blocked) {
  words_.insert(words_.end(), arguments.passed_on.begin(), arguments.passed_on.end());
  if (arguments.bind) shares_ = divide_processors(arguments.ranks);
  set_variables({"TENSORBUS_JOB"}, new_job_name());
  set_variables({"TENSORBUS_SIZE", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}, text("{}", arguments.ranks));
  if (!arguments.directory.empty()) {
    set_variables({"TENSORBUS_DIR"}, std::filesystem::absolute(arguments.directory));
  }
}

pid_t RankStarter::start(int rank) {
  set_variables({"TENSORBUS_RANK", "RANK", "LOCAL_RANK"}, text("{}", rank));
  std::array<int, 2> report{};  // an exec closes it unwritten
  if (::pipe2(report.data(), O_CLOEXEC) != 0) fail_system("cannot start a rank: pipe");
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  Failure failure{"fork", child < 0 ? errno : 0};
  if (child == 0) {
    failure = become(rank, parent);
    ::_exit(::write(report[1], &failure, sizeof failure) < 0 ? 126 : 127);
  }
  ::close(report[1]);
  const bool started = child > 0 && ::read(report[0], &failure, sizeof failure) <= 0;
  ::close(report[0]);
  if (started) return child;
  const std::error_code code(failure.code, std::generic_category());
  if (failure.step == nullptr) throw NotStarted(code, "cannot run " + quoted_text(words_[0]));
  throw std::system_error(code, text("cannot start rank {}: {}", rank, failure.step));
}

RankStarter::Failure RankStarter::become(int rank, pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, static_cast<unsigned long>(SIGKILL));
  if (::getppid() != parent) return {"its parent has gone", ESRCH};
  if (rank != 0 && !empty_the_input()) return {"open /dev/null", errno};
  if (!shares_.empty() && !bind_to(shares_[static_cast<std::size_t>(rank)])) {
    return {"bind it to its cores", errno};
  }
  std::vector<char*> pointers(words_.size() + 1);
  for (std::size_t index = 0; index < words_.size(); ++index) {
    pointers[index] = words_[index].data();
  }
  ::sigprocmask(SIG_SETMASK, &blocked_, nullptr);
  ::execvp(words_[0].c_str(), pointers.data());
  return {nullptr, errno};
}

}  // namespace tensorbus::cli

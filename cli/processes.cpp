#include "processes.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <system_error>
#include <vector>

#include "output.hpp"

namespace tensorbus::cli {
namespace {

bool is_child(pid_t process) {
  siginfo_t unused{};
  return ::waitid(P_PID, static_cast<id_t>(process), &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace

void fail_system(const char* action) {
  throw std::system_error(errno, std::generic_category(), action);
}

sigset_t signal_set(std::span<const int> numbers) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int number : numbers) ::sigaddset(&set, number);
  return set;
}

// Under an emulator this fails, and then only the ranks themselves are ended.
void adopt_orphans() { ::prctl(PR_SET_CHILD_SUBREAPER, 1UL); }

Processes attached_children() {
  Processes children;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", absent)) {
    const auto process = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), {}, 10));
    if (process > 0 && is_child(process) && ::getsid(process) == ::getsid(0)) {
      children.insert(process);
    }
  }
  return children;
}

// A child's id is not reused before it is reaped, so no stranger is ever signalled.
void kill_children(Processes& children) {
  std::erase_if(children, [](pid_t child) { return ::kill(child, SIGKILL) != 0; });
  for (const pid_t child : children) ::waitpid(child, nullptr, 0);
}

void kill_descendants(const Processes& spared) {
  Processes children;
  do {
    children = attached_children();
    for (const pid_t child : spared) children.erase(child);
    kill_children(children);
  } while (!children.empty());
}

int coming_status(pid_t process) {
  std::ostringstream contents;
  contents << std::ifstream(text("/proc/{}/stat", process)).rdbuf();
  const std::string line = contents.str();
  std::istringstream after_name(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(after_name), {});
  // proc(5) numbers these fields from 3.
  constexpr std::size_t flags = 9 - 3;
  constexpr std::size_t exit_code = 52 - 3;
  constexpr unsigned long exiting = 4;  // PF_EXITING
  if (fields.size() <= exit_code || (std::stoul(fields[flags]) & exiting) == 0) return 0;
  return std::stoi(fields[exit_code]);
}

int shell_status(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string show_end(int status) {
  if (WIFEXITED(status)) return text("exited with status {}", WEXITSTATUS(status));
  return text("was killed by signal {} ({})", WTERMSIG(status), ::strsignal(WTERMSIG(status)));
}

}  // namespace tensorbus::cli

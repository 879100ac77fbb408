#include "isolated.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>

#include "output.hpp"
#include "processes.hpp"

namespace tensorbus::cli {
namespace {

constexpr unsigned limit_seconds = 60;

struct CloseFile {
  void operator()(std::FILE* file) const noexcept { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Unlike a pipe, it never fills and never waits for a grandchild to close it.
File make_scratch_file() {
  const int descriptor = ::memfd_create("tensorbus-doctor", MFD_CLOEXEC);
  if (descriptor < 0) fail_system("memfd_create");
  File file(::fdopen(descriptor, "w+"));
  if (!file) fail_system("fdopen");
  return file;
}

std::string contents_of(const File& file) {
  std::string contents;
  std::array<char, 4096> block{};
  while (true) {
    const ssize_t count = ::pread(::fileno(file.get()), block.data(), block.size(),
                                  static_cast<off_t>(contents.size()));
    if (count <= 0) break;
    contents.append(block.data(), static_cast<std::size_t>(count));
  }
  contents.erase(contents.find_last_not_of('\n') + 1);
  return contents;
}

[[noreturn]] void be_child(const std::function<std::string()>& body, const File& detail,
                           const File& log) {
  ::dup2(::fileno(log.get()), STDOUT_FILENO);
  ::dup2(::fileno(log.get()), STDERR_FILENO);
  std::signal(SIGALRM, SIG_DFL);
  ::alarm(limit_seconds);
  int status = 0;
  try {
    std::fputs(body().c_str(), detail.get());
  } catch (const std::exception& error) {
    std::fputs(error.what(), detail.get());
    status = 1;
  }
  std::fflush(nullptr);
  ::_exit(status);
}

std::string explain(int status) {
  if (WIFEXITED(status)) return text("its process exited with status {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGALRM) return text("it did not end within {} s", limit_seconds);
  return text("its process was killed: {}", ::strsignal(WTERMSIG(status)));
}

}  // namespace

Outcome run_isolated(const std::function<std::string()>& body) {
  const File detail = make_scratch_file();
  const File log = make_scratch_file();
  // Where it is inherited as ignored, waitpid would have no status to give.
  std::signal(SIGCHLD, SIG_DFL);
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) fail_system("fork");
  if (child == 0) be_child(body, detail, log);

  int status = 0;
  while (::waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_system("waitpid");
  }
  Outcome outcome{.ok = status == 0, .detail = contents_of(detail), .log = contents_of(log)};
  if (!outcome.ok && outcome.detail.empty()) outcome.detail = explain(status);
  return outcome;
}

}  // namespace tensorbus::cli

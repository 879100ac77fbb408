#include "native/compiler.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <span>
#include <sstream>
#include <vector>

#include "common/system.hpp"

namespace tensorbus::plugin::native {
namespace {

// A frame must leave room on a fibre's stack, which has no guard page. Products are not fused with
// sums, so that x86-64 and arm64 agree.
constexpr std::string_view common_flags =
    "-x c++ -std=c++17 -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fno-exceptions "
    "-fno-strict-aliasing -fno-math-errno -ffp-contract=off -Wframe-larger-than=131072 "
    "-Werror=return-type -Wl,-z,now ";

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> words;
  std::istringstream stream{std::string(text)};
  for (std::string word; std::getline(stream, word, separator);) {
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

std::vector<std::string> command_with(std::string_view flags) {
  return split(setting("CXX", "c++").append(" ").append(common_flags).append(flags), ' ');
}

/// Every match on the path counts, because the first may be a wrapper such as ccache.
std::string identify_program(const std::string& word) {
  const bool is_path = word.find('/') != std::string::npos;
  std::string identity;
  for (const std::string& folder : split(is_path ? "." : setting("PATH", "/usr/bin"), ':')) {
    identity += identify_file(is_path ? word : folder + "/" + word);
  }
  return identity;
}

class TemporaryOutput {
 public:
  TemporaryOutput() : folder_(setting("TMPDIR", "/tmp") + "/tensorbus-kernels-XXXXXX") {
    if (::mkdtemp(folder_.data()) == nullptr) fail_system("create a temporary folder");
    path_ = folder_ + "/kernels.so";
  }
  TemporaryOutput(const TemporaryOutput&) = delete;
  TemporaryOutput& operator=(const TemporaryOutput&) = delete;
  ~TemporaryOutput() {
    ::unlink(path_.c_str());
    ::rmdir(folder_.c_str());
  }

  [[nodiscard]] const char* path() const noexcept { return path_.c_str(); }

 private:
  std::string folder_;
  std::string path_;
};

pid_t start(std::vector<std::string> command, const File& input, const File& output) {
  std::vector<char*> words(command.size() + 1);
  for (std::size_t index = 0; index < command.size(); ++index) words[index] = command[index].data();
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
  // The compiler waits for its own children, which it cannot if it inherits an ignored SIGCHLD.
  sigset_t restored;
  ::sigemptyset(&restored);
  ::sigaddset(&restored, SIGCHLD);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigdefault(&attributes, &restored);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, words[0], &actions, &attributes, words.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) {
    throw Failure(TB_UNSUPPORTED, "its kernels need a C++ compiler, and " + command[0] +
                                      " was not found; install one, or set CXX");
  }
  if (error != 0) fail_system("start the C++ compiler", error);
  return child;
}

/// The wait status, which is zero too if the program ignores SIGCHLD.
int wait_for(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

void compile(const tb_compilation& compilation, std::string_view flags) {
  const TemporaryOutput output;
  std::vector<std::string> command = command_with(flags);
  const std::span options(compilation.options, compilation.option_count);
  command.insert(command.end(), options.begin(), options.end());
  command.insert(command.end(), {"-o", output.path(), "-", "-lm", "-lc", "-lgcc"});
  const File messages = File::in_memory("tensorbus-kernel-log");
  const int status = wait_for(
      start(command, File::in_memory("tensorbus-kernel-source", compilation.source), messages));
  write(compilation.log, messages.contents());
  if (WIFSIGNALED(status)) throw Failure(TB_DEVICE_ERROR, "the compiler was killed");
  require(status == 0 && ::access(output.path(), F_OK) == 0, "the source does not compile");
  write(compilation.image,
        File(::open(output.path(), O_RDONLY | O_CLOEXEC), "open the image").contents());
}

std::string compiler_identity(std::string_view flags) {
  std::string identity;
  for (const std::string& word : split(setting("CXX", "c++"), ' ')) {
    identity += word + ' ' + identify_program(word);
  }
  return identity.append(common_flags).append(flags);
}

}  // namespace tensorbus::plugin::native

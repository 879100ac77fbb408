#include "sim/compiler.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <set>
#include <string>
#include <string_view>

#include "common/dialect.hpp"
#include "sim/devices.hpp"
#include "sim/system.hpp"

namespace tensorbus::plugin::sim {
namespace {

// The shell splits $CXX into words. A misaligned access traps, as it does on a GPU.
constexpr const char* compile_command =
    "exec ${CXX:-c++} -x c++ -std=c++17 -O1 -pipe -shared -fPIC -nostdlib -fvisibility=hidden "
    "-fno-exceptions -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error "
    "-o \"$0\" -";
constexpr int command_not_found = 127;

// tb_sim_record has the layout of KernelRecord.
constexpr const char* launcher_source = R"(
typedef decltype(sizeof 0) tb_sim_size;
struct tb_sim_record {
  tb_sim_size parameter_count;
  const tb_sim_size* parameter_bytes;
  void (*run)(const tb_u32*, const tb_u32*, void* const*);
};
static bool tb_sim_advance(tb_u32* index, const tb_u32* limit) {
  for (int axis = 0; axis < 3; ++axis) {
    if (++index[axis] < limit[axis]) return true;
    index[axis] = 0;
  }
  return false;
}
template <auto Kernel> struct tb_sim_launcher;
template <class... Parameters, void (*Kernel)(Parameters...)>
struct tb_sim_launcher<Kernel> {
  template <class... Taken>
  static void call(void* const* rest, Taken... taken) {
    if constexpr (sizeof...(Taken) == sizeof...(Parameters)) {
      Kernel(*static_cast<Parameters*>(taken)...);
    } else {
      call(rest + 1, taken..., *rest);
    }
  }
  static void run(const tb_u32* grid, const tb_u32* block, void* const* arguments) {
    tb_sim_now = {{}, {block[0], block[1], block[2]}, {}, {grid[0], grid[1], grid[2]}};
    do {
      do call(arguments);
      while (tb_sim_advance(tb_sim_now.thread_index, block));
    } while (tb_sim_advance(tb_sim_now.block_index, grid));
  }
  static constexpr tb_sim_size bytes[] = {sizeof(Parameters)..., 0};
  static constexpr tb_sim_record record = {sizeof...(Parameters), bytes, run};
};
)";

bool is_word_letter(char letter) {
  return letter == '_' || std::isalnum(static_cast<unsigned char>(letter)) != 0;
}

/// The length of the comment, word or single character that starts the text.
std::size_t token_length(std::string_view text) {
  if (text.starts_with("//")) return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size() - 2) + 2;
  const auto letters = std::ranges::find_if_not(text, is_word_letter) - text.begin();
  return std::max<std::size_t>(static_cast<std::size_t>(letters), 1);
}

/// Each NAME of `TB_KERNEL void NAME`, outside comments.
std::set<std::string> kernel_names(std::string_view source) {
  std::set<std::string> names;
  std::array<std::string_view, 2> previous;
  while (!source.empty()) {
    const std::string_view token = source.substr(0, token_length(source));
    source.remove_prefix(token.size());
    if (!is_word_letter(token.front())) continue;
    if (previous[0] == "TB_KERNEL" && previous[1] == "void") names.emplace(token);
    previous = {previous[1], token};
  }
  return names;
}

std::string with_records(const char* source) {
  std::string whole = std::string(source) + launcher_source;
  for (const std::string& name : kernel_names(source)) {
    whole.append(R"(extern "C" [[gnu::visibility("default")]] const tb_sim_record )");
    whole.append(record_prefix).append(name);
    whole.append(" = tb_sim_launcher<").append(name).append(">::record;\n");
  }
  return whole;
}

class TemporaryOutput {
 public:
  TemporaryOutput() {
    const char* base = std::getenv("TMPDIR");
    folder_ = std::string(base != nullptr ? base : "/tmp") + "/tensorbus-sim-XXXXXX";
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

/// Returns the wait status, which is zero too if the program ignores SIGCHLD.
int run_compiler(const File& source, const char* output, const File& messages) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, source.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, messages.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, messages.get(), STDERR_FILENO);
  const std::array<const char*, 5> words{"sh", "-c", compile_command, output, nullptr};
  pid_t child = 0;
  const int error = ::posix_spawn(&child, "/bin/sh", &actions, nullptr,
                                  const_cast<char* const*>(words.data()), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_system("start the C++ compiler", error);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

const char* runtime_source() noexcept {
  return TB_DIALECT_TYPES R"(
#define TB_KERNEL extern "C"
#define TB_FUNCTION inline
#define TB_GLOBAL
static struct { tb_u32 thread_index[3], block_size[3], block_index[3], block_count[3]; } tb_sim_now;
TB_FUNCTION tb_u32 tb_thread_index(int axis) { return tb_sim_now.thread_index[axis]; }
TB_FUNCTION tb_u32 tb_block_size(int axis) { return tb_sim_now.block_size[axis]; }
TB_FUNCTION tb_u32 tb_block_index(int axis) { return tb_sim_now.block_index[axis]; }
TB_FUNCTION tb_u32 tb_block_count(int axis) { return tb_sim_now.block_count[axis]; }
)";
}

void compile(std::int32_t device, const char* source, const tb_sink* image, const tb_sink* log) {
  check_device(device);
  const TemporaryOutput output;
  const File messages = File::in_memory("tensorbus-sim-log");
  const int status = run_compiler(File::in_memory("tensorbus-sim-source", with_records(source)),
                                  output.path(), messages);
  write(log, messages.contents());
  if (WIFEXITED(status) && WEXITSTATUS(status) == command_not_found) {
    throw Failure(TB_UNSUPPORTED, "sim's kernels need a C++ compiler; install one, or set CXX");
  }
  require(status == 0 && ::access(output.path(), F_OK) == 0, "the source does not compile");
  write(image, File(::open(output.path(), O_RDONLY | O_CLOEXEC), "open the image").contents());
}

}  // namespace tensorbus::plugin::sim

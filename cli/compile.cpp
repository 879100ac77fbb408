// `cc` and `c++`: the user's compiler, with what it needs to build an OpenSHMEM program.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <tensorbus/error.hpp>

#include "commands.hpp"
#include "output.hpp"
#include "processes.hpp"

namespace tensorbus::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// Not $CC, which may well name this command.
Words compiler_of(const char* variable, const char* usual) {
  const char* chosen = std::getenv(variable);
  std::istringstream line(chosen != nullptr ? chosen : "");
  Words words{std::istream_iterator<std::string>(line), {}};
  return words.empty() ? Words{usual} : words;
}

/// With no input, as for --version, a library would make the compiler try to link.
bool links(const Words& words) {
  constexpr std::array stops{"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"};
  const auto is_input = [](const std::string& word) {
    return word == "-" || !word.starts_with('-');
  };
  return std::ranges::find_first_of(words, stops) == words.end() &&
         std::ranges::any_of(words, is_input);
}

fs::path library_directory() {
  Dl_info found{};
  if (::dladdr(version(), &found) == 0) throw NotFound("cannot find the tensorbus library");
  return fs::canonical(found.dli_fname).parent_path();
}

[[noreturn]] void compile(Words command, const Words& given) {
  const fs::path headers =
      fs::weakly_canonical(fs::canonical("/proc/self/exe").parent_path() / HEADERS_FROM_COMMAND);
  command.insert(command.end(), {"-I" + (headers / "tensorbus/shmem").string(),
                                 "-I" + headers.string(), "-pthread"});
  command.insert(command.end(), given.begin(), given.end());
  if (links(given)) {
    const std::string libraries = library_directory();
    command.insert(command.end(), {"-L" + libraries, "-Xlinker", "-rpath", "-Xlinker", libraries,
                                   "-ltensorbus_shmem", "-ltensorbus"});
  }
  std::vector<char*> pointers;
  for (std::string& word : command) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  const std::string action = "cannot run the compiler " + quoted_text(command.front());
  ::execvp(pointers.front(), pointers.data());
  fail_system(action.c_str());
}

}  // namespace

void run_cc(const Arguments& arguments) {
  compile(compiler_of("TENSORBUS_CC", "cc"), arguments.passed_on);
}

void run_cxx(const Arguments& arguments) {
  compile(compiler_of("TENSORBUS_CXX", "c++"), arguments.passed_on);
}

}  // namespace tensorbus::cli

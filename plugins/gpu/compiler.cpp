#include "gpu/compiler.hpp"

#include <algorithm>
#include <memory>
#include <span>
#include <string_view>

#include "gpu/library.hpp"

namespace tensorbus::plugin::gpu {
namespace {

/// What an option sets, under any of its spellings.
std::string_view subject_of(std::string_view option) {
  option.remove_prefix(std::min(option.find_first_not_of('-'), option.size()));
  option = option.substr(0, option.find('='));
  return option == "gpu-architecture" || option == "offload-arch" ? "arch" : option;
}

/// An option of the user's takes the place of ours, since a compiler may refuse to be given both.
std::vector<const char*> merge(const std::vector<std::string>& ours,
                               std::span<const char* const> theirs) {
  std::vector<const char*> words;
  for (const std::string& flag : ours) {
    if (std::ranges::count(theirs, subject_of(flag), subject_of) == 0)
      words.push_back(flag.c_str());
  }
  words.insert(words.end(), theirs.begin(), theirs.end());
  return words;
}

tb_status blame(int result, const tb_compilation& compilation) {
  constexpr int out_of_memory = 1;
  constexpr int invalid_option = 5;
  if (result == out_of_memory) return TB_OUT_OF_MEMORY;
  // Our own flags are refused only by a compiler that does not know the architecture.
  if (result == invalid_option && compilation.option_count == 0) return TB_UNSUPPORTED;
  return TB_INVALID_ARGUMENT;
}

}  // namespace

std::string Compiler::identify(const std::string& architecture) const {
  std::string identity = toolchain_.identity;
  for (const std::string& flag : own_flags(architecture)) identity += flag + '\n';
  return identity;
}

void Compiler::compile(const std::string& architecture, const tb_compilation& compilation) const {
  const Functions& call = functions();
  void* program = nullptr;
  check(call.create(&program, compilation.source, "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, call.destroy);

  const std::vector<std::string> flags = own_flags(architecture);
  const auto words = merge(flags, {compilation.options, compilation.option_count});
  const int result = call.compile(program, static_cast<int>(words.size()), words.data());
  const std::string log = output(program, call.log_size, call.log);
  write(compilation.log, std::string_view(log).substr(0, log.find('\0')));
  check(result, blame(result, compilation));

  const std::string image = output(program, call.image_size, call.image);
  if (image.empty()) throw Failure(TB_INVALID_ARGUMENT, "these options give no machine code");
  write(compilation.image, image);
}

const Compiler::Functions& Compiler::functions() const {
  const std::scoped_lock lock(mutex_);
  if (functions_) return *functions_;
  void* library = open_library(toolchain_.library);
  const std::string& prefix = toolchain_.prefix;
  Functions found{};
  require_symbol(library, prefix + "GetErrorString", found.error_string);
  require_symbol(library, prefix + "CreateProgram", found.create);
  require_symbol(library, prefix + "DestroyProgram", found.destroy);
  require_symbol(library, prefix + "CompileProgram", found.compile);
  require_symbol(library, prefix + "GetProgramLogSize", found.log_size);
  require_symbol(library, prefix + "GetProgramLog", found.log);
  require_symbol(library, prefix + "Get" + toolchain_.image_noun + "Size", found.image_size);
  require_symbol(library, prefix + "Get" + toolchain_.image_noun, found.image);
  if (toolchain_.prepare != nullptr) toolchain_.prepare(library, toolchain_.library);
  return functions_.emplace(found);
}

std::vector<std::string> Compiler::own_flags(const std::string& architecture) const {
  std::vector<std::string> flags = toolchain_.flags;
  flags.push_back(toolchain_.architecture_flag + architecture);
  return flags;
}

std::string Compiler::output(void* program, decltype(Functions::log_size) measure,
                             decltype(Functions::log) fetch) const {
  std::size_t bytes = 0;
  check(measure(program, &bytes));
  std::string text(bytes, '\0');
  if (bytes > 0) check(fetch(program, text.data()));
  return text;
}

void Compiler::check(int result, tb_status status) const {
  if (result == 0) return;
  throw Failure(status, toolchain_.prefix + " failed with " + functions().error_string(result));
}

}  // namespace tensorbus::plugin::gpu

// NVRTC and hiprtc, which have one interface under two prefixes. It needs no header of either
// vendor, and no GPU.
#pragma once

#include <tensorbus/plugin.h>

#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace tensorbus::plugin::gpu {

struct Toolchain {
  /// The path that is opened, at the first compilation.
  std::string library;
  /// Changes with anything but the flags that could change an image.
  std::string identity;
  /// The "nvrtc" of nvrtcCompileProgram, and the "CUBIN" of nvrtcGetCUBIN.
  std::string prefix;
  std::string image_noun;
  /// The architecture's name follows this.
  std::string architecture_flag;
  std::vector<std::string> flags;
  /// Called once the library is open.
  void (*prepare)(void* library, const std::string& path) = nullptr;
};

class Compiler {
 public:
  explicit Compiler(Toolchain toolchain) : toolchain_(std::move(toolchain)) {}

  /// Does not load the compiler, which would take longer than loading a cached module.
  [[nodiscard]] std::string identify(const std::string& architecture) const;
  void compile(const std::string& architecture, const tb_compilation& compilation) const;

 private:
  /// Zero is success.
  struct Functions {
    const char* (*error_string)(int result);
    int (*create)(void** program, const char* source, const char* name, int header_count,
                  const char* const* headers, const char* const* header_names);
    int (*destroy)(void** program);
    int (*compile)(void* program, int option_count, const char* const* options);
    int (*log_size)(void* program, std::size_t* bytes);
    int (*log)(void* program, char* text);
    int (*image_size)(void* program, std::size_t* bytes);
    int (*image)(void* program, char* image);
  };

  [[nodiscard]] const Functions& functions() const;
  [[nodiscard]] std::vector<std::string> own_flags(const std::string& architecture) const;
  [[nodiscard]] std::string output(void* program, decltype(Functions::log_size) measure,
                                   decltype(Functions::log) fetch) const;
  void check(int result, tb_status status = TB_DEVICE_ERROR) const;

  Toolchain toolchain_;
  mutable std::mutex mutex_;
  mutable std::optional<Functions> functions_;
};

}  // namespace tensorbus::plugin::gpu

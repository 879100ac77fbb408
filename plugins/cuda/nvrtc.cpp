#include "cuda/nvrtc.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "common/boundary.hpp"

namespace tensorbus::plugin::cuda {
namespace {

constexpr int oldest_major = 12;

/// The little of nvrtc.h that is needed, so that building takes cuda.h alone. Zero is success.
struct Nvrtc {
  int (*version)(int* major, int* minor);
  const char* (*error_string)(int result);
  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* headers, const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int option_count, const char* const* options);
  int (*log_size)(void* program, std::size_t* bytes);
  int (*log)(void* program, char* text);
  int (*cubin_size)(void* program, std::size_t* bytes);
  int (*cubin)(void* program, char* image);
};

/// The site-packages folders from which this process has loaded anything.
std::set<std::string> python_folders() {
  std::set<std::string> folders;
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* found) {
        return guarded([&] {
          constexpr std::string_view suffix = "-packages/";
          const std::string_view path = info->dlpi_name;
          if (const auto at = path.find(suffix); at != std::string_view::npos) {
            static_cast<std::set<std::string>*>(found)->emplace(path.substr(0, at + suffix.size()));
          }
        });
      },
      &folders);
  return folders;
}

std::vector<std::string> folders_to_search(int major) {
  // With no folder, the loader takes one that is loaded already, then searches its own path.
  std::vector<std::string> folders{""};
  if (const char* home = std::getenv("CUDA_HOME")) folders.push_back(std::string(home) + "/lib64/");
  folders.emplace_back("/usr/local/cuda/lib64/");
  for (const std::string& packages : python_folders()) {
    folders.push_back(packages + "nvidia/cu" + std::to_string(major) + "/lib/");
    folders.push_back(packages + "nvidia/cuda_nvrtc/lib/");
  }
  return folders;
}

void* open_library(int driver_major) {
  for (int major = driver_major; major >= oldest_major; --major) {
    for (const std::string& folder : folders_to_search(major)) {
      const std::string path = folder + "libnvrtc.so." + std::to_string(major);
      if (void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    }
  }
  throw Failure(TB_UNSUPPORTED, "kernels need libnvrtc.so." + std::to_string(driver_major) +
                                    ", which was not found; install the CUDA toolkit or NVIDIA's "
                                    "nvidia-cuda-nvrtc wheel, or set CUDA_HOME");
}

// NVRTC opens its built-ins by name alone, which fails where its folder is off the loader's path.
void preload_builtins(const Nvrtc& nvrtc) {
  Dl_info info{};
  int major = 0;
  int minor = 0;
  if (::dladdr(reinterpret_cast<void*>(nvrtc.version), &info) == 0) return;
  if (nvrtc.version(&major, &minor) != 0) return;
  const std::string library = info.dli_fname;
  const std::string path = library.substr(0, library.rfind('/') + 1) + "libnvrtc-builtins.so." +
                           std::to_string(major) + "." + std::to_string(minor);
  ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

Nvrtc load(int driver_major) {
  void* library = open_library(driver_major);
  const auto resolve = [library]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(library, name));
    if (function == nullptr) throw Failure(TB_UNSUPPORTED, std::string("NVRTC has no ") + name);
  };
  Nvrtc nvrtc{};
  resolve(nvrtc.version, "nvrtcVersion");
  resolve(nvrtc.error_string, "nvrtcGetErrorString");
  resolve(nvrtc.create, "nvrtcCreateProgram");
  resolve(nvrtc.destroy, "nvrtcDestroyProgram");
  resolve(nvrtc.compile, "nvrtcCompileProgram");
  resolve(nvrtc.log_size, "nvrtcGetProgramLogSize");
  resolve(nvrtc.log, "nvrtcGetProgramLog");
  resolve(nvrtc.cubin_size, "nvrtcGetCUBINSize");
  resolve(nvrtc.cubin, "nvrtcGetCUBIN");
  preload_builtins(nvrtc);
  return nvrtc;
}

void check(const Nvrtc& nvrtc, int result) {
  if (result == 0) return;
  throw Failure(TB_INVALID_ARGUMENT,
                std::string("NVRTC failed with ") + nvrtc.error_string(result));
}

std::string log_of(const Nvrtc& nvrtc, void* program) {
  std::size_t bytes = 0;
  check(nvrtc, nvrtc.log_size(program, &bytes));
  std::string text(bytes, '\0');
  check(nvrtc, nvrtc.log(program, text.data()));
  return text.substr(0, text.find('\0'));
}

}  // namespace

std::string compile_cubin(const char* source, CompileTarget target, const tb_sink* log) {
  static const Nvrtc nvrtc = load(target.driver_major);
  void* program = nullptr;
  check(nvrtc, nvrtc.create(&program, source, "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc.destroy);

  const std::string architecture = "--gpu-architecture=sm_" + std::to_string(target.architecture);
  const std::array options{architecture.c_str(), "--std=c++17",
                           "--device-as-default-execution-space"};
  const int result = nvrtc.compile(program, options.size(), options.data());
  write(log, log_of(nvrtc, program));
  check(nvrtc, result);

  std::size_t bytes = 0;
  check(nvrtc, nvrtc.cubin_size(program, &bytes));
  std::string image(bytes, '\0');
  check(nvrtc, nvrtc.cubin(program, image.data()));
  return image;
}

}  // namespace tensorbus::plugin::cuda

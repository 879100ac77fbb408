#include "cuda/nvrtc.hpp"

#include <cstdlib>

#include "gpu/library.hpp"

namespace tensorbus::plugin::gpu {
namespace {

constexpr int oldest_major = 12;

// A wheel comes before the system's toolkit, as it does for PyTorch. So the processes of one
// environment share cached modules, whether or not they have imported it.
Folders folders_to_search(int major) {
  Folders folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* home = std::getenv(variable)) folders.push_back(std::string(home) + "/lib64");
  }
  for (const std::string& packages : python_folders()) {
    folders.push_back(packages + "/nvidia/cu" + std::to_string(major) + "/lib");
    folders.push_back(packages + "/nvidia/cuda_nvrtc/lib");
  }
  for (const std::string& folder : loader_folders()) folders.push_back(folder);
  folders.insert(folders.end(), {"/usr/local/cuda/lib64", "/opt/cuda/lib64"});
  return folders;
}

// NVRTC opens its built-ins by name alone, which fails where its folder is off the loader's path.
void preload_builtins(void* library, const std::string& path) {
  int (*version)(int* major, int* minor) = nullptr;
  int major = 0;
  int minor = 0;
  if (!find_symbol(library, "nvrtcVersion", version) || version(&major, &minor) != 0) return;
  const std::string builtins = path.substr(0, path.rfind('/') + 1) + "libnvrtc-builtins.so." +
                               std::to_string(major) + "." + std::to_string(minor);
  ::dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

Toolchain find_nvrtc(int driver_major) {
  for (int major = driver_major; major >= oldest_major; --major) {
    const std::string path =
        find_library("libnvrtc.so." + std::to_string(major), folders_to_search(major));
    if (path.empty()) continue;
    return {.library = path,
            .identity = identify_library(path),
            .prefix = "nvrtc",
            .image_noun = "CUBIN",
            .architecture_flag = "--gpu-architecture=",
            .flags = {"--std=c++17", "--device-as-default-execution-space"},
            .prepare = preload_builtins};
  }
  throw Failure(TB_UNSUPPORTED, "kernels need libnvrtc.so." + std::to_string(driver_major) +
                                    ", which was not found; install the CUDA toolkit or NVIDIA's "
                                    "nvidia-cuda-nvrtc wheel, or set CUDA_HOME");
}

}  // namespace tensorbus::plugin::gpu

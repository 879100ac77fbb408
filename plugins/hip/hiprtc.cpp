#include "hip/hiprtc.hpp"

#include <cstdlib>
#include <filesystem>

namespace tensorbus::plugin::gpu {
namespace {

/// hiprtc is a front for comgr, which lies beside it, and it takes options from the environment.
std::string identify_hiprtc(const std::filesystem::path& path) {
  std::string identity = identify_library(path);
  for (const char* name : {"libamd_comgr.so", "libamd_comgr.so.2", "libamd_comgr.so.3"}) {
    identity += identify_library(path.parent_path() / name);
  }
  for (const char* variable : {"HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND",
                               "AMD_COMGR_DRIVER_OPTIONS_APPEND", "GPU_ENABLE_WGP_MODE"}) {
    if (const char* value = std::getenv(variable)) {
      identity += std::string(variable) + '=' + value + '\n';
    }
  }
  return identity;
}

}  // namespace

Folders rocm_folders() {
  Folders folders = loader_folders();
  if (const char* home = std::getenv("ROCM_PATH")) {
    folders.insert(folders.begin(), std::string(home) + "/lib");
  }
  folders.emplace_back("/opt/rocm/lib");
  return folders;
}

Toolchain find_hiprtc(int major) {
  const std::string name = "libhiprtc.so." + std::to_string(major);
  std::string path = find_library(name, rocm_folders());
  // In HIP 5 it is also, and at first only, part of the runtime.
  if (path.empty() && major == 5) path = find_library("libamdhip64.so.5", rocm_folders());
  if (path.empty()) {
    throw Failure(TB_UNSUPPORTED, "kernels need " + name +
                                      ", which was not found; install ROCm's, or set ROCM_PATH");
  }
  return {.library = path,
          .identity = identify_hiprtc(path),
          .prefix = "hiprtc",
          .image_noun = "Code",
          .architecture_flag = "--gpu-architecture=",
          .flags = {"-std=c++17"}};
}

}  // namespace tensorbus::plugin::gpu

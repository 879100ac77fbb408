#include "gpu/driver.hpp"

#include <dlfcn.h>
#include <link.h>

#include <atomic>

#include "gpu/library.hpp"

namespace tensorbus::plugin::gpu {
namespace {

Driver load() {
  void* library = open_driver();
  const auto resolve = [library](auto& function, const char* name) {
    if (find_symbol(library, name, function)) return;
    throw Failure(TB_UNSUPPORTED, std::string(driver_library) + " has no " + name +
                                      "; upgrade to " + oldest_driver);
  };
  Driver loaded{UnusualFunctions(library), library};
#define TB_RESOLVE(function) resolve(loaded.function, TB_QUOTE(function));
  TB_DRIVER_FUNCTIONS(TB_RESOLVE)
#undef TB_RESOLVE
  return loaded;
}

/// Rises whenever the process loads a library.
std::uint64_t libraries_loaded() {
  std::uint64_t count = 0;
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* result) {
        *static_cast<std::uint64_t*>(result) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load();
  return loaded;
}

// A dlopen that misses searches the disk, and every host tensor comes this way, so it is tried
// again only after another library has been loaded.
void* driver_if_loaded() {
  static std::atomic<void*> found{nullptr};
  static std::atomic<std::uint64_t> missed_at{0};
  if (void* library = found.load()) return library;
  const std::uint64_t count = libraries_loaded();
  if (count == missed_at.load()) return nullptr;
  if (void* library = ::dlopen(driver_library, RTLD_LAZY | RTLD_NOLOAD)) {
    found.store(library);
  } else {
    missed_at.store(count);
  }
  return found.load();
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const auto [status, advice] = diagnose(result);
  throw Failure(status, std::string(call) + " failed with " + explain(result) + advice);
}

}  // namespace tensorbus::plugin::gpu

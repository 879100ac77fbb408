#include "device/own_kernel.hpp"

#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/settings.hpp"

namespace tensorbus {
namespace {

/// One source on one device.
struct Slot {
  std::mutex mutex;
  std::shared_ptr<const LoadedModule> module;
  std::map<std::string_view, OwnKernel> kernels;
};

Slot& slot_for(Backend& backend, const char* source) {
  static auto* const slots = new std::map<std::pair<Backend*, const char*>, Slot>;
  const os::ProcessLock lock;
  return (*slots)[{&backend, source}];
}

}  // namespace

const OwnKernel& own_kernel(Backend& backend, const char* source, const char* name) {
  Slot& slot = slot_for(backend, source);
  const std::scoped_lock lock(slot.mutex);
  OwnKernel& kernel = slot.kernels[name];
  if (kernel.loaded || !kernel.absence.empty()) return kernel;
  try {
    if (!slot.module)
      slot.module = std::make_shared<LoadedModule>(backend, source, CompileOptions{});
    kernel.loaded.emplace(slot.module, name);
  } catch (const Unsupported& error) {
    kernel.absence = error.what();
    log(text("{} is missing, and what can do without it is slow: {}", name, kernel.absence));
  } catch (const NotFound& error) {
    kernel.absence = error.what();
    log(text("{} cannot follow addresses in a table, so it goes without {}", backend.name(), name));
  }
  return kernel;
}

}  // namespace tensorbus

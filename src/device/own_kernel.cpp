#include "device/own_kernel.hpp"

#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/settings.hpp"

namespace tensorbus {
namespace {

struct Slot : OwnKernel {
  std::mutex mutex;
};

Slot& slot_for(Backend& backend, std::string_view name) {
  static auto* const slots = new std::map<std::pair<Backend*, std::string_view>, Slot>;
  const os::ProcessLock lock;
  return (*slots)[{&backend, name}];
}

}  // namespace

const OwnKernel& own_kernel(Backend& backend, const char* source, const char* name) {
  Slot& slot = slot_for(backend, name);
  const std::scoped_lock lock(slot.mutex);
  if (slot.loaded || !slot.absence.empty()) return slot;
  try {
    slot.loaded.emplace(std::make_shared<LoadedModule>(backend, source, CompileOptions{}), name);
  } catch (const Unsupported& error) {
    slot.absence = error.what();
    log(text("{} is missing, and what can do without it is slow: {}", name, slot.absence));
  } catch (const NotFound& error) {
    slot.absence = error.what();
    log(text("{} cannot follow addresses in a table, so it goes without {}", backend.name(), name));
  }
  return slot;
}

}  // namespace tensorbus

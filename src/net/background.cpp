#include "net/background.hpp"

#include <vector>

#include "net/module.hpp"

namespace tensorbus::net {
namespace {

using Started = std::vector<std::weak_ptr<Background>>;

/// Guarded by the process lock. It must outlast static objects.
Started* started = nullptr;

void stop_all() {
  Started all;
  {
    const os::ProcessLock lock;
    all.swap(*started);
  }
  for (const auto& known : all) {
    if (const auto work = known.lock()) work->stop();
  }
}

}  // namespace

void stop_at_exit(std::weak_ptr<Background> work) {
  ucx::Module& module = ucx_module();
  const os::ProcessLock lock;
  if (started == nullptr) {
    started = new Started;
    module.call_at_exit(stop_all);
  }
  std::erase_if(*started, [](const auto& known) { return known.expired(); });
  started->push_back(std::move(work));
}

}  // namespace tensorbus::net

#include "net/module.hpp"

#include <dlfcn.h>

#include <array>
#include <csignal>
#include <tensorbus/api.hpp>

#include "os/file.hpp"

namespace tensorbus::net {
namespace {

/// UCX takes these as it loads: the first for its log, and the rest to print a backtrace.
class KeptSignals : Immovable {
 public:
  KeptSignals() noexcept {
    for (auto& [number, action] : kept_) ::sigaction(number, nullptr, &action);
  }
  ~KeptSignals() {
    for (const auto& [number, action] : kept_) ::sigaction(number, &action, nullptr);
  }

 private:
  struct Kept {
    int number;
    struct sigaction action;
  };
  std::array<Kept, 5> kept_{{{SIGHUP}, {SIGILL}, {SIGSEGV}, {SIGBUS}, {SIGFPE}}};
};

ucx::Module& load() {
  const std::filesystem::path path = os::private_directory() / "ucx.so";
  if (!std::filesystem::exists(path)) {
    fail<Unsupported>(
        "this build cannot reach other hosts; install the headers of UCX, OpenSSL and xxHash "
        "(Debian's "
        "libucx-dev, libssl-dev and libxxhash-dev), and build again");
  }
  const KeptSignals signals;
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail<Unsupported>("other hosts need UCX 1.13 or later and OpenSSL: {}", ::dlerror());
  }
  const auto entry = reinterpret_cast<ucx::Entry>(::dlsym(library, "tensorbus_ucx_module"));
  ucx::Module* loaded = entry != nullptr ? entry(version()) : nullptr;
  if (loaded == nullptr) fail<Unsupported>("{} is of another release", quote_path(path));
  return *loaded;
}

}  // namespace

ucx::Module& ucx_module() {
  static ucx::Module& loaded = load();
  return loaded;
}

}  // namespace tensorbus::net

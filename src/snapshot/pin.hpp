#pragma once

#include <sys/mman.h>

#include <optional>

#include "os/mapping.hpp"

namespace tensorbus {

/// Keeps a version pinned for as long as this process, or a forked child, can reach its memory.
class Pin {
 public:
  /// A child loses the descriptor but keeps mappings. Mapping the pin therefore makes it follow
  /// host memory into the child, and leaving it unmapped keeps a child from pinning device memory.
  Pin(os::SharedDescriptor pinned, bool host_memory) : pinned_(std::move(pinned)) {
    if (host_memory) mapping_.emplace(pinned_->get(), 1, PROT_NONE);
  }

 private:
  os::SharedDescriptor pinned_;
  std::optional<os::Mapping> mapping_;
};

}  // namespace tensorbus

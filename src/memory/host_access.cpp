#include "memory/host_access.hpp"

#include "base/error.hpp"

namespace tensorbus {

HostAccess::HostAccess(Backend& backend, std::shared_ptr<std::byte> memory, std::int64_t bytes)
    : backend_(backend), memory_(std::move(memory)) {
  if (!backend.device().supports(Capability::host_access)) {
    fail<Unsupported>("kernels on {} cannot write the host's memory; copy the tensors to cpu",
                      backend.name());
  }
  void* address = nullptr;
  backend.call(&tb_plugin::register_host, on_host(), static_cast<std::uint64_t>(bytes), &address);
  on_device_ = static_cast<std::byte*>(address);
}

HostAccess::~HostAccess() { backend_.release(&tb_plugin::unregister_host, on_host()); }

}  // namespace tensorbus

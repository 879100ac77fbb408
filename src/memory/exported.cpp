#include "memory/exported.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tensorbus {

void Exported::refuse(std::string_view reason) const {
  fail<Unsupported>(
      "{}; {}allocate it with tensorbus.empty or, on a GPU, tensorbus.torch.memory_pool", reason,
      first_remedy_);
}

Exported::Exported(Backend& backend, std::byte* address, const char* first_remedy)
    : first_remedy_(first_remedy) {
  if (const auto segment = Segment::around(address)) {
    adopt(*segment);
  } else if (backend.table().export_pointer == nullptr) {
    refuse(text("ordinary memory on {} cannot be shared", backend.name()));
  } else {
    ask_plugin(backend, address);
  }
}

void Exported::adopt(const Segment& segment) {
  if (segment.access() == TB_ACCESS_COPY_ON_WRITE) refuse("it is private to this process");
  if (segment.share().handle) refuse("only its owner can share this memory");
  segment.forbid_reuse();
  share_ = segment.share();
  base_ = segment.address();
}

void Exported::ask_plugin(Backend& backend, std::byte* address) {
  auto result = sized<tb_export>();
  result.descriptor = -1;
  try {
    backend.call(&tb_plugin::export_pointer, address, &result);
  } catch (const Unsupported& error) {
    refuse(error.what());
  }
  base_ = static_cast<std::byte*>(result.base);
  share_ = {&backend, static_cast<std::int64_t>(result.bytes), {}, {}, identity_of(base_)};
  if (result.descriptor >= 0) {
    os::Descriptor descriptor(static_cast<int>(result.descriptor), "export_pointer");
    share_.parts.push_back({os::share(std::move(descriptor)), share_.bytes});
  } else {
    IpcHandle& handle = share_.handle.emplace();
    std::ranges::copy(result.handle.bytes, handle.begin());
    own_handle_ = remember_own_handle(handle, base_);
  }
  if (address < base_ || address >= end()) {
    fail<DeviceError>("{} exported memory that does not hold the pointer", backend.name());
  }
}

void Exported::extend_to(const std::byte* end) {
  while (this->end() < end) {
    if (share_.handle || share_.backend->is_host())
      refuse("it runs past the end of its allocation");
    const Exported next(*share_.backend, this->end());
    if (next.share_.handle || next.base_ != this->end()) refuse("it spans unlike allocations");
    share_.parts.insert(share_.parts.end(), next.share_.parts.begin(), next.share_.parts.end());
    share_.bytes += next.share_.bytes;
  }
}

}  // namespace tensorbus

#include "base/error.hpp"
#include "device/registry.hpp"
#include "memory/segment.hpp"
#include "tensor/view.hpp"

namespace tensorbus {
namespace {

/// Runs the deleter when the result goes, whether or not the pointer is null.
std::shared_ptr<const void> owner_for(void* data, std::function<void(void*)> deleter) {
  if (!deleter) return nullptr;
  return std::shared_ptr<void>(data, std::move(deleter));
}

void check_residence(const Residence& residence, const std::optional<Device>& stated) {
  if (!stated || *stated == residence.backend->device()) return;
  fail<InvalidArgument>("from_blob: the pointer is on {}, not on {} as stated",
                        residence.backend->name(), stated->name());
}

void check_bounds(const Residence& residence, const View& view) {
  if (residence.base == nullptr) return;
  if (view.begin() >= residence.base && view.end() <= residence.base + residence.bytes) return;
  fail<InvalidArgument>(
      "from_blob: shape {} with strides {} reaches outside its allocation of {} bytes",
      show_list(view.geometry.shape), show_list(view.geometry.strides), residence.bytes);
}

Residence locate_blob(void* data, bool has_elements, const std::optional<Device>& stated) {
  // An empty tensor's pointer need not point into anything.
  if (stated && (!has_elements || data == nullptr ||
                 (!stated->is_host() && Backend::of(*stated).table().query_pointer == nullptr))) {
    return {&Backend::of(*stated), stated->is_host() ? MemoryKind::host : MemoryKind::device};
  }
  const Residence residence = data == nullptr ? Residence{&host_backend()} : residence_of(data);
  check_residence(residence, stated);
  return residence;
}

Tensor wrap_blob(void* data, const Shape& shape, DType dtype, BlobOptions options, bool writable) {
  auto owner = owner_for(data, std::move(options.deleter));
  Geometry geometry = Geometry::contiguous(shape, dtype);
  if (options.strides) geometry.strides = std::move(*options.strides);
  const Residence residence = locate_blob(data, geometry.size() > 0, options.device);
  Tensor tensor =
      wrap_foreign({residence.backend, residence.kind, writable, std::move(owner)},
                   static_cast<std::byte*>(data), std::move(geometry), std::move(options.layout));
  check_bounds(residence, View::of(tensor));
  return tensor;
}

}  // namespace

std::shared_ptr<const Storage> Storage::mapped(Backend& backend, bool writable,
                                               std::shared_ptr<const void> owner) {
  return std::make_shared<Storage>(
      Storage{&backend, backend.is_host() ? MemoryKind::host : MemoryKind::device, writable,
              outlive_device_work(backend, std::move(owner))});
}

void Storage::order_before(void* stream) const {
  if (!ready) return;
  if (backend->is_host()) {
    ready->wait();
  } else {
    ready->make_wait(stream);
  }
}

Tensor wrap_foreign(Storage storage, std::byte* data, Geometry geometry, std::string layout) {
  geometry.check();
  check_layout(layout, geometry.shape.size());
  if (geometry.size() > 0) {
    if (data == nullptr) {
      fail<InvalidArgument>("a tensor of shape {} has a null pointer", show_list(geometry.shape));
    }
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    const Extent extent = geometry.extent();
    if (address < static_cast<std::uintptr_t>(-extent.begin) ||
        address > UINTPTR_MAX - static_cast<std::uintptr_t>(extent.end)) {
      fail<InvalidArgument>("strides {} reach outside the address space",
                            show_list(geometry.strides));
    }
    // A framework may have dropped the read-only flag of memory that came from a snapshot.
    const auto segment = Segment::around(data);
    if (segment && !segment->share().handle && segment->access() == TB_ACCESS_READ)
      storage.writable = false;
  }
  return View{std::make_shared<Storage>(std::move(storage)), data, std::move(geometry),
              std::move(layout)}
      .tensor();
}

Tensor from_blob(void* data, const Shape& shape, DType dtype, BlobOptions options) {
  return wrap_blob(data, shape, dtype, std::move(options), true);
}

Tensor from_blob(const void* data, const Shape& shape, DType dtype, BlobOptions options) {
  return wrap_blob(const_cast<void*>(data), shape, dtype, std::move(options), false);
}

Tensor empty(const Shape& shape, DType dtype, Device device) {
  Geometry geometry = Geometry::contiguous(shape, dtype);
  geometry.check();
  Backend& backend = Backend::of(device);
  const auto memory = geometry.size() > 0 ? allocate_memory(backend, geometry.nbytes()) : nullptr;
  return View{Storage::mapped(backend, true, memory), memory.get(), std::move(geometry)}.tensor();
}

std::span<const std::int64_t> Tensor::shape() const noexcept { return view_->geometry.shape; }
std::span<const std::int64_t> Tensor::strides() const noexcept { return view_->geometry.strides; }
DType Tensor::dtype() const noexcept { return view_->geometry.dtype; }
Device Tensor::device() const noexcept { return view_->storage->backend->device(); }
MemoryKind Tensor::memory_kind() const noexcept { return view_->storage->kind; }
const std::string& Tensor::layout() const noexcept { return view_->layout; }
bool Tensor::writable() const noexcept { return view_->storage->writable; }
std::int64_t Tensor::size() const noexcept { return view_->geometry.size(); }
std::int64_t Tensor::nbytes() const noexcept { return view_->geometry.nbytes(); }
bool Tensor::is_contiguous() const noexcept { return view_->geometry.is_contiguous(); }

void* Tensor::checked_data(std::optional<DType> wanted, bool writing) const {
  if (wanted && *wanted != dtype()) {
    fail<InvalidArgument>("data: the tensor is {}, not {}", dtype().name(), wanted->name());
  }
  if (writing && !writable()) {
    fail<PermissionDenied>(
        "data: the tensor is read-only; ask for a pointer to const, or open it "
        "as writable or private");
  }
  return view_->data;
}

}  // namespace tensorbus

#include <algorithm>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "device/registry.hpp"
#include "tensor/dlpack_abi.hpp"
#include "tensor/view.hpp"

namespace tensorbus {
namespace {

template <class Managed>
std::shared_ptr<const void> take_ownership(Managed* managed, std::function<void()> deleter) {
  if (managed == nullptr) fail<InvalidArgument>("from_dlpack: the managed tensor is null");
  if (!deleter) deleter = [managed] { release_dlpack(managed); };
  return {managed, [deleter = std::move(deleter)](const void*) { deleter(); }};
}

Geometry geometry_of(const dlpack::Array& array, bool padded) {
  const auto count = static_cast<std::size_t>(array.dimensions);
  if (count > limits::dimensions || (count > 0 && array.shape == nullptr)) {
    fail<InvalidArgument>("from_dlpack: it has no valid shape of {} dimensions; the limit is {}",
                          array.dimensions, limits::dimensions);
  }
  const DType dtype{array.code, array.bits, array.lanes, padded && array.bits < 8};
  Geometry geometry = Geometry::contiguous({array.shape, array.shape + count}, dtype);
  if (array.strides != nullptr) geometry.strides.assign(array.strides, array.strides + count);
  return geometry;
}

Tensor import_array(const dlpack::Array& array, std::uint64_t flags,
                    std::shared_ptr<const void> owner, const std::optional<Stream>& stream) {
  Residence residence = residence_of(array.device);
  // Some producers call pinned memory the host's.
  if (residence.kind == MemoryKind::host && array.data != nullptr &&
      residence_of(array.data).kind == MemoryKind::pinned) {
    residence.kind = MemoryKind::pinned;
  }
  Storage storage{residence.backend, residence.kind, (flags & dlpack::read_only_flag) == 0,
                  std::move(owner)};
  // An event in a graph can be neither queried nor awaited from outside it.
  if (stream && stream->device() == residence.backend->device() && !stream->device().is_host() &&
      !is_capturing(*residence.backend, stream->handle())) {
    auto ready = std::make_shared<Event>(*residence.backend);
    ready->record(stream->handle());
    storage.ready = std::move(ready);
  }
  auto* data = static_cast<std::byte*>(array.data);
  return wrap_foreign(std::move(storage), data == nullptr ? data : data + array.byte_offset,
                      geometry_of(array, (flags & dlpack::padded_flag) != 0));
}

/// What a consumer's managed tensor keeps alive.
template <class Abi>
struct Export {
  Abi abi;
  Tensor tensor;
  Strides strides;
};

/// A stride that is never stepped along may be anything, so give it one that all consumers take.
Strides strides_for_export(const Geometry& geometry) {
  Strides strides = geometry.strides;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] >= 0) continue;
    if (geometry.shape[axis] > 1 && geometry.size() > 0) {
      fail<Unsupported>(
          "to_dlpack: the strides {} are negative, which aborts PyTorch; export a copy",
          show_list(geometry.strides));
    }
    strides[axis] = 1;
  }
  return strides;
}

void order_consumer(const Storage& storage, const std::optional<Stream>& stream) {
  if (!storage.ready || !stream) return;
  if (stream->device() == storage.backend->device()) {
    storage.ready->make_wait(stream->handle());
  } else {
    storage.ready->wait();
  }
}

template <class Abi>
Abi* export_array(const Tensor& tensor, const std::optional<Stream>& stream) {
  const View& view = View::of(tensor);
  const DlpackDevice device = dlpack_device(tensor);
  Strides strides = strides_for_export(view.geometry);
  order_consumer(*view.storage, stream);
  auto* held = new Export<Abi>{{}, tensor, std::move(strides)};
  const DType dtype = view.geometry.dtype;
  held->abi.array = {view.data,
                     device,
                     static_cast<std::int32_t>(held->strides.size()),
                     dtype.code,
                     dtype.bits,
                     dtype.lanes,
                     const_cast<std::int64_t*>(view.geometry.shape.data()),
                     held->strides.data(),
                     0};
  held->abi.context = held;
  held->abi.deleter = [](auto* managed) {
    delete static_cast<Export<Abi>*>(reinterpret_cast<Abi*>(managed)->context);
  };
  return &held->abi;
}

template <class Abi, class Managed>
void call_deleter(Managed* managed) noexcept {
  const auto* abi = reinterpret_cast<Abi*>(managed);
  if (abi != nullptr && abi->deleter != nullptr) abi->deleter(managed);
}

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* managed, DlpackImportOptions options) {
  auto owner = take_ownership(managed, std::move(options.deleter));
  const auto& abi = *reinterpret_cast<dlpack::Versioned*>(managed);
  if (abi.major != dlpack::major_version) {
    fail<Unsupported>("from_dlpack: it is DLPack {}.{} and this build reads 1.x", abi.major,
                      abi.minor);
  }
  return import_array(abi.array, abi.flags, std::move(owner), options.stream);
}

Tensor from_dlpack(DLManagedTensor* managed, DlpackImportOptions options) {
  auto owner = take_ownership(managed, std::move(options.deleter));
  const auto& abi = *reinterpret_cast<dlpack::Legacy*>(managed);
  return import_array(abi.array, 0, std::move(owner), options.stream);
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor, const DlpackExportOptions& options) {
  auto* abi = export_array<dlpack::Versioned>(tensor, options.stream);
  abi->major = dlpack::major_version;
  abi->minor = dlpack::minor_version;
  abi->flags = (tensor.writable() ? 0 : dlpack::read_only_flag) |
               (options.copied ? dlpack::copied_flag : 0) |
               (tensor.dtype().padded ? dlpack::padded_flag : 0);
  return reinterpret_cast<DLManagedTensorVersioned*>(abi);
}

DLManagedTensor* to_legacy_dlpack(const Tensor& tensor, const DlpackExportOptions& options) {
  if (tensor.dtype().padded) {
    fail<Unsupported>("to_dlpack: {} needs a consumer of DLPack 1.1 or later",
                      tensor.dtype().name());
  }
  return reinterpret_cast<DLManagedTensor*>(export_array<dlpack::Legacy>(tensor, options.stream));
}

void release_dlpack(DLManagedTensorVersioned* managed) noexcept {
  call_deleter<dlpack::Versioned>(managed);
}

void release_dlpack(DLManagedTensor* managed) noexcept { call_deleter<dlpack::Legacy>(managed); }

// Pinned memory goes out as the host's and managed memory as its device's, as all consumers know.
DlpackDevice dlpack_device(const Tensor& tensor) {
  const Backend& backend = Backend::of(tensor.device());
  if (backend.table().dlpack_device == 0) {
    fail<Unsupported>("DLPack has no device type for {}", backend.name());
  }
  return {backend.table().dlpack_device, backend.index()};
}

Device device_from_dlpack(DlpackDevice device) { return residence_of(device).backend->device(); }

}  // namespace tensorbus

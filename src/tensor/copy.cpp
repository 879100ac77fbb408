#include "tensor/copy.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/checked.hpp"
#include "base/settings.hpp"
#include "memory/copy_engine.hpp"
#include "memory/segment.hpp"

namespace tensorbus {

void check_destination(const View& destination) {
  const Geometry& geometry = destination.geometry;
  if (!destination.storage->writable) fail<PermissionDenied>("the destination is read-only");
  if (geometry.may_repeat_elements()) {
    fail<InvalidArgument>("the destination's elements overlap: shape {} has strides {}",
                          show_list(geometry.shape), show_list(geometry.strides));
  }
}

void check_cast(DType destination, DType source, bool cast) {
  if (destination == source || cast) return;
  fail<InvalidArgument>("the destination is {} and the source is {}; pass cast=True to convert",
                        destination.name(), source.name());
}

void wait_for_earlier_work(std::set<Backend*> devices,
                           std::span<const std::shared_ptr<const Event>> ready,
                           const std::optional<Stream>& stream) {
  // Pinned memory is the host's, but the stream may still be writing it.
  if (stream) devices.insert(&Backend::of(stream->device()));
  for (Backend* device : devices) wait_for_stream(*device, stream_on(*device, stream));
  for (const auto& event : ready) event->wait();
}

void CopyBatch::add(const View& destination, const View& source) {
  if (destination.geometry.shape != source.geometry.shape) {
    fail<InvalidArgument>("the destination's shape is {} and the source's is {}",
                          show_list(destination.geometry.shape), show_list(source.geometry.shape));
  }
  check_cast(destination.geometry.dtype, source.geometry.dtype, options_.cast);
  check_destination(destination);
  Transfer transfer =
      Transfer::between(destination.place(), destination.geometry, source.place(), source.geometry);
  if (transfer.run == 0 || destination.same_as(source)) return;
  transfers_.push_back(std::move(transfer));
  note(destination, true);
  note(source, false);
}

void CopyBatch::note(const View& view, bool written) {
  const std::uint64_t begin = identity_of(view.begin());
  const auto bytes = static_cast<std::uint64_t>(view.end() - view.begin());
  ranges_.push_back({view.storage->backend, begin, begin + bytes, written});
  if (view.storage->ready) ready_.push_back(view.storage->ready);
}

bool CopyBatch::overwrites_a_source() {
  std::ranges::sort(ranges_, {},
                    [](const Range& range) { return std::pair(range.backend, range.begin); });
  std::array<std::uint64_t, 2> reach{};  // of what is read, and of what is written
  const Backend* backend = nullptr;
  for (const Range& range : ranges_) {
    if (std::exchange(backend, range.backend) != range.backend) reach = {};
    if (range.begin < reach.at(range.written ? 0 : 1)) return true;
    std::uint64_t& own = reach.at(range.written ? 1 : 0);
    own = std::max(own, range.end);
  }
  return false;
}

void CopyBatch::run_through_temporary() {
  log("a copy overlaps its source, so it goes through a temporary");
  std::vector<std::shared_ptr<std::byte>> temporaries;
  std::vector<Transfer> gathers;
  std::vector<Transfer> scatters;
  for (const Transfer& transfer : transfers_) {
    Backend& backend = *transfer.source.backend;
    temporaries.push_back(allocate_memory(backend, transfer.source_bytes()));
    const Location buffer = Location::of({&backend, temporaries.back().get()});
    gathers.push_back(transfer.gather_into(buffer));
    scatters.push_back(transfer.scatter_from(buffer));
  }
  run_transfers(gathers, options_.stream);
  run_transfers(scatters, options_.stream);
}

void CopyBatch::run() {
  std::set<Backend*> devices;
  for (const Range& range : ranges_) devices.insert(range.backend);
  wait_for_earlier_work(std::move(devices), ready_, options_.stream);
  if (overwrites_a_source()) return run_through_temporary();
  run_transfers(transfers_, options_.stream);
}

void wait_until_written(const Tensors& tensors, const std::optional<Stream>& stream) {
  std::set<Backend*> devices;
  for (const auto& [name, tensor] : tensors) {
    const Storage& storage = *View::of(tensor).storage;
    if (storage.ready) storage.ready->wait();
    devices.insert(storage.backend);
  }
  if (stream) devices.insert(&Backend::of(stream->device()));
  for (Backend* device : devices) wait_for_writers(*device, stream);
}

void copy(const Tensor& destination, const Tensor& source, const CopyOptions& options) try {
  CopyBatch batch(options);
  batch.add(View::of(destination), View::of(source));
  batch.run();
} catch (const Error& error) {
  fail_as(error.kind(), text("copy: {}", error.what()));
}

void fill_bytes(const Tensor& tensor, std::uint8_t value, const std::optional<Stream>& stream) {
  const View& view = View::of(tensor);
  Backend& backend = *view.storage->backend;
  if (!tensor.writable()) fail<PermissionDenied>("fill_bytes: the tensor is read-only");
  if (!tensor.is_contiguous() || tensor.size() * tensor.dtype().element_bits() % 8 != 0) {
    fail<InvalidArgument>("fill_bytes: the tensor must be contiguous, and end at a whole byte");
  }
  if (stream && stream->device() != tensor.device()) stream->synchronize();
  if (tensor.size() == 0) return;
  view.storage->order_before(stream_on(backend, stream));
  backend.call(&tb_plugin::fill, view.data, value, static_cast<std::uint64_t>(tensor.nbytes()),
               stream_on(backend, stream));
}

Tensor Tensor::copy_to(Device device, const std::optional<Stream>& stream) const {
  View result = View::of(empty(view_->geometry.shape, dtype(), device));
  result.layout = layout();
  Tensor tensor = std::move(result).tensor();
  copy(tensor, *this, {.stream = stream});
  return tensor;
}

}  // namespace tensorbus

#include "memory/lane.hpp"

#include <map>

#include "device/registry.hpp"
#include "memory/device_copy.hpp"

namespace tensorbus {
namespace {

std::shared_ptr<void> allocate(Backend& backend, decltype(&tb_plugin::allocate) take,
                               decltype(&tb_plugin::deallocate) give_back) {
  void* address = nullptr;
  backend.call(take, static_cast<std::uint64_t>(Lane::piece_bytes), &address);
  return {address, [&backend, give_back](void* owned) { backend.release(give_back, owned); }};
}

std::shared_ptr<void> allocate_staging(Backend& backend) {
  if (backend.table().allocate_pinned == nullptr) {
    return allocate(host_backend(), &tb_plugin::allocate, &tb_plugin::deallocate);
  }
  return allocate(backend, &tb_plugin::allocate_pinned, &tb_plugin::deallocate_pinned);
}

/// Guarded by the process lock.
std::vector<Lane*>& idle_lanes(Backend& backend) {
  static auto* const lanes = new std::map<Backend*, std::vector<Lane*>>;
  return (*lanes)[&backend];
}

Lane* take_idle_lane(Backend& backend) {
  const os::ProcessLock lock;
  std::vector<Lane*>& idle = idle_lanes(backend);
  if (idle.empty()) return nullptr;
  Lane* lane = idle.back();
  idle.pop_back();
  return lane;
}

}  // namespace

Lane::Slot::Slot(Backend& backend) : buffer(allocate_staging(backend)), free(backend) {}

Lane::Lane(Backend& backend)
    : backend_(backend),
      stream_(Stream::create(backend.device())),
      slots_{Slot(backend), Slot(backend)} {}

std::shared_ptr<Lane> Lane::borrow(Backend& backend) {
  Lane* idle = take_idle_lane(backend);
  return {idle != nullptr ? idle : new Lane(backend), [](Lane* lane) {
            lane->backend_.release(&tb_plugin::synchronize_stream, lane->stream_.handle());
            const os::ProcessLock lock;
            idle_lanes(lane->backend_).push_back(lane);
          }};
}

Place Lane::next_buffer() {
  current_ = (current_ + 1) % slots_.size();
  const Slot& slot = slots_.at(current_);
  slot.free.wait();
  return {&host_backend(), static_cast<std::byte*>(slot.buffer.get()), true};
}

Place Lane::scratch() {
  if (!scratch_) scratch_ = allocate(backend_, &tb_plugin::allocate, &tb_plugin::deallocate);
  return {&backend_, static_cast<std::byte*>(scratch_.get())};
}

void Lane::upload(const Transfer& piece) {
  if (piece.is_plain()) {
    queue_across(piece, stream_.handle());
  } else {
    queue_across(piece.gather_into(scratch()), stream_.handle());
    queue_on_device(piece.scatter_from(scratch()), stream_.handle());
  }
  slots_.at(current_).free.record(stream_.handle());
}

void Lane::download(const Transfer& piece, Place buffer) {
  Transfer gather = piece.gather_into(buffer);
  if (!gather.is_plain()) {
    queue_on_device(piece.gather_into(scratch()), stream_.handle());
    gather = {buffer, scratch(), {}, piece.source_bytes()};
  }
  queue_across(gather, stream_.handle());
  finish();
}

void Lane::finish() { backend_.call(&tb_plugin::synchronize_stream, stream_.handle()); }

}  // namespace tensorbus

#include "memory/lane.hpp"

#include "device/registry.hpp"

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

Lane::Buffer::Buffer(Backend& backend) : memory_(allocate_staging(backend)), free_(backend) {}

Lane::Lane(Backend& backend)
    : backend_(backend),
      stream_(Stream::create(backend.device())),
      buffers_{Buffer(backend), Buffer(backend)},
      arrivals_{Event(backend), Event(backend)} {}

std::shared_ptr<Lane> Lane::borrow(Backend& backend) {
  Lane* idle = take_idle_lane(backend);
  return {idle != nullptr ? idle : new Lane(backend), [](Lane* lane) {
            lane->backend_.release(&tb_plugin::synchronize_stream, lane->stream_.handle());
            const os::ProcessLock lock;
            idle_lanes(lane->backend_).push_back(lane);
          }};
}

std::byte* Lane::scratch() {
  if (!scratch_) scratch_ = allocate(backend_, &tb_plugin::allocate, &tb_plugin::deallocate);
  return static_cast<std::byte*>(scratch_.get());
}

Lane::Buffer& Lane::next_buffer() {
  Buffer& buffer = buffers_.at(buffers_taken_++ % buffers_.size());
  buffer.free_.wait();
  return buffer;
}

void Lane::upload(std::byte* to, Buffer& from, std::int64_t bytes) {
  backend_.call(&tb_plugin::copy, to, from.address(), static_cast<std::uint64_t>(bytes),
                TB_HOST_TO_DEVICE, stream());
  from.free_.record(stream());
}

const Event& Lane::download(std::byte* to, const std::byte* from, std::int64_t bytes) {
  backend_.call(&tb_plugin::copy, to, from, static_cast<std::uint64_t>(bytes), TB_DEVICE_TO_HOST,
                stream());
  Event& arrival = arrivals_.at(downloads_++ % arrivals_.size());
  arrival.record(stream());
  return arrival;
}

void Lane::finish() { backend_.call(&tb_plugin::synchronize_stream, stream()); }

Lane& Lanes::to(Backend& backend) {
  std::shared_ptr<Lane>& lane = lanes_[&backend];
  if (!lane) lane = Lane::borrow(backend);
  return *lane;
}

void Lanes::finish() {
  for (const auto& [backend, lane] : lanes_) lane->finish();
}

}  // namespace tensorbus

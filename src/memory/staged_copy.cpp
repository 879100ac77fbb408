#include "memory/staged_copy.hpp"

#include <utility>

#include "base/checked.hpp"
#include "memory/host_copy.hpp"
#include "os/threads.hpp"

namespace tensorbus {

/// Moves loads on one thread. While one comes from a device, it delivers the one before.
class StagedCopies::Worker {
 public:
  Worker(std::span<std::byte* const> bases, Stores stores) noexcept
      : bases_(bases), stores_(stores) {}

  void move(const Load& load) {
    const Flight flight = gather(load);
    deliver_pending();
    pending_ = flight;
    if (flight.arrival == nullptr) deliver_pending();
  }

  void finish() {
    deliver_pending();
    lanes_.finish();
  }

 private:
  struct Flight {
    const Load* load = nullptr;
    Lane::Buffer* buffer = nullptr;
    /// Null if the buffer is already full.
    const Event* arrival = nullptr;
  };

  [[nodiscard]] Lane& lane_of(const Half& half) { return lanes_.to(half.device->backend()); }

  void run_on_host(const Half& half, std::byte* buffer, Stores stores) const {
    for (const Transfer& piece : half.group.singly) copy_on_host(piece, {bases_, buffer}, stores);
  }

  Flight gather(const Load& load) {
    const Half& half = load.gather;
    Lane::Buffer& buffer =
        lane_of(load.scatter.device != nullptr ? load.scatter : half).next_buffer();
    if (half.device == nullptr) {
      run_on_host(half, buffer.address(), Stores::cached);
      return {&load, &buffer};
    }
    Lane& lane = lane_of(half);
    const Transfer* plain = half.plain();
    std::byte* from = plain != nullptr ? Bases{bases_}.resolve(plain->source) : lane.scratch();
    if (plain == nullptr) half.device->queue(half.group, {bases_, from}, lane.stream());
    return {&load, &buffer, &lane.download(buffer.address(), from, load.bytes)};
  }

  void deliver_pending() {
    const auto [load, buffer, arrival] = std::exchange(pending_, {});
    if (load == nullptr) return;
    if (arrival != nullptr) arrival->wait();
    const Half& half = load->scatter;
    if (half.device == nullptr) return run_on_host(half, buffer->address(), stores_);
    Lane& lane = lane_of(half);
    const Transfer* plain = half.plain();
    std::byte* to = plain != nullptr ? Bases{bases_}.resolve(plain->destination) : lane.scratch();
    lane.upload(to, *buffer, load->bytes);
    if (plain == nullptr) half.device->queue(half.group, {bases_, to}, lane.stream());
  }

  std::span<std::byte* const> bases_;
  Stores stores_;
  Lanes lanes_;
  Flight pending_;
};

const Transfer* StagedCopies::Half::plain() const noexcept {
  return group.singly.size() == 1 && group.singly.front().is_plain() ? group.singly.data()
                                                                     : nullptr;
}

void StagedCopies::add(const Transfer& transfer, DeviceWorks& devices) {
  Backend* to = transfer.destination.backend;
  Backend* from = transfer.source.backend;
  OpenLoad& open = open_[{to, from}];
  std::vector<Transfer> pieces;
  transfer.split(Lane::piece_bytes, pieces);
  for (const Transfer& piece : pieces) {
    if (round_up(open.bytes, 16) + piece.source_bytes() > Lane::piece_bytes) close(open, devices);
    const std::int64_t offset = round_up(open.bytes, 16);
    open.gathers.push_back(piece.gather_into({from, Location::staging, offset}));
    open.scatters.push_back(piece.scatter_from({to, Location::staging, offset}));
    open.bytes = offset + piece.source_bytes();
  }
  bytes_ += transfer.source_bytes();
}

void StagedCopies::close(OpenLoad& open, DeviceWorks& devices) {
  if (open.bytes == 0) return;
  const auto half = [&](const std::vector<Transfer>& pieces) -> Half {
    Backend& backend = *pieces.front().source.backend;
    if (backend.is_host()) return {.group = {.singly = pieces}};
    DeviceWork& device = devices.try_emplace(&backend, backend).first->second;
    return {&device, device.compile(pieces)};
  };
  loads_.push_back({half(open.gathers), half(open.scatters), open.bytes});
  open = {};
}

void StagedCopies::compile(DeviceWorks& devices) {
  for (auto& [route, open] : open_) close(open, devices);
}

void StagedCopies::run(std::span<std::byte* const> bases, int most_threads) const {
  os::run_workers(loads_.size(), threads_within(most_threads, bytes_), [&](os::Tasks& tasks) {
    Worker worker(bases, stores_for(bytes_));
    while (const auto index = tasks.next()) worker.move(loads_[*index]);
    worker.finish();
  });
}

}  // namespace tensorbus

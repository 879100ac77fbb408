#include "memory/copy_engine.hpp"

#include <algorithm>
#include <map>

#include "device/registry.hpp"
#include "memory/device_copy.hpp"
#include "memory/host_copy.hpp"
#include "memory/lane.hpp"
#include "os/file.hpp"
#include "os/threads.hpp"

namespace tensorbus {
namespace {

/// One thread's lanes, borrowed as it meets each device.
class Lanes {
 public:
  Lane& to(Backend& backend) {
    std::shared_ptr<Lane>& lane = lanes_[&backend];
    if (!lane) lane = Lane::borrow(backend);
    return *lane;
  }

  void finish() {
    for (const auto& [backend, lane] : lanes_) lane->finish();
  }

 private:
  std::map<Backend*, std::shared_ptr<Lane>> lanes_;
};

/// Runs `move` on every piece. It gives the bytes that it moved.
template <class Piece, class Move>
void move_pieces(const std::vector<Piece>& pieces, std::int64_t total, int threads,
                 const Progress& progress, Move move) {
  std::atomic<std::int64_t> done{0};
  const std::thread::id caller = std::this_thread::get_id();
  const auto report = [&](std::int64_t bytes) {
    if (!progress || std::this_thread::get_id() != caller) return;
    progress(static_cast<std::uint64_t>(bytes), static_cast<std::uint64_t>(total));
  };
  os::run_workers(pieces.size(), threads, [&](os::Tasks& tasks) {
    Lanes lanes;
    while (const auto index = tasks.next()) {
      if (const std::int64_t bytes = done += move(pieces[*index], lanes); bytes < total)
        report(bytes);
    }
    lanes.finish();
  });
  report(total);
}

void gather(const Transfer& piece, Place buffer, Lanes& lanes) {
  if (piece.source.backend->is_host()) {
    copy_on_host(piece.gather_into(buffer));
  } else {
    lanes.to(*piece.source.backend).download(piece, buffer);
  }
}

std::int64_t move_staged(const Transfer& piece, Lanes& lanes) {
  const bool to_host = piece.destination.backend->is_host();
  Lane& lane = lanes.to(to_host ? *piece.source.backend : *piece.destination.backend);
  const Place buffer = lane.next_buffer();
  gather(piece, buffer, lanes);
  if (to_host) {
    copy_on_host(piece.scatter_from(buffer));
  } else {
    lane.upload(piece.scatter_from(buffer));
  }
  return piece.source_bytes();
}

std::int64_t read_piece(const FileRange& piece, Lanes& lanes) {
  Backend& backend = *piece.destination.backend;
  const Place buffer = backend.is_host() ? piece.destination : lanes.to(backend).next_buffer();
  os::read_at(piece.descriptor, piece.offset,
              {buffer.address, static_cast<std::size_t>(piece.bytes)});
  if (!backend.is_host()) lanes.to(backend).upload({piece.destination, buffer, {}, piece.bytes});
  return piece.bytes;
}

/// The accelerator that can do the whole transfer with no help, if there is one.
Backend* direct_device(const Transfer& transfer) {
  Backend* to = transfer.destination.backend;
  Backend* from = transfer.source.backend;
  if (to == from) return to;
  if (transfer.is_plain() && transfer.source.pinned) return to;
  return transfer.is_plain() && transfer.destination.pinned ? from : nullptr;
}

}  // namespace

void run_transfers(std::span<const Transfer> transfers, const std::optional<Stream>& stream) {
  std::vector<Transfer> on_host;
  std::vector<Transfer> staged;
  std::int64_t staged_bytes = 0;
  std::map<Backend*, StreamGuard> queued;
  for (const Transfer& transfer : transfers) {
    Backend* device = direct_device(transfer);
    if (transfer.run == 0) continue;
    if (device == nullptr) {
      transfer.split(Lane::piece_bytes, staged);
      staged_bytes += transfer.source_bytes();
    } else if (device->is_host()) {
      on_host.push_back(transfer);
    } else {
      void* handle = stream_on(*device, stream);
      queued.try_emplace(device, *device, handle);
      const bool within = transfer.destination.backend == transfer.source.backend;
      (within ? queue_on_device : queue_across)(transfer, handle);
    }
  }
  copy_on_host(on_host);
  move_pieces(staged, staged_bytes, os::threads_for(staged_bytes), {}, move_staged);
  for (auto& [backend, guard] : queued) guard.finish();
}

void read_files(std::span<const FileRange> ranges, const Progress& progress) {
  std::vector<FileRange> pieces;
  std::int64_t total = 0;
  for (const FileRange& range : ranges) {
    for (std::int64_t at = 0; at < range.bytes; at += Lane::piece_bytes) {
      pieces.push_back({range.descriptor,
                        range.offset + at,
                        std::min(Lane::piece_bytes, range.bytes - at),
                        {range.destination.backend, range.destination.address + at}});
    }
    total += range.bytes;
  }
  move_pieces(pieces, total, os::threads_for(total), progress, read_piece);
}

// One thread, because a file system takes one writer of a file at a time.
void write_file(int descriptor, std::int64_t offset, std::span<const Transfer> transfers,
                const Progress& progress) {
  std::vector<Transfer> pieces;
  std::int64_t total = 0;
  for (const Transfer& transfer : transfers) {
    transfer.split(Lane::piece_bytes, pieces);
    total += transfer.source_bytes();
  }
  move_pieces(pieces, total, 1, progress, [&](const Transfer& piece, Lanes& lanes) {
    const bool in_place = piece.source.backend->is_host() && piece.is_plain();
    const Place buffer = in_place ? piece.source : lanes.to(*piece.source.backend).next_buffer();
    if (!in_place) gather(piece, buffer, lanes);
    const std::int64_t bytes = piece.source_bytes();
    os::write_at(descriptor, offset, std::span(buffer.address, static_cast<std::size_t>(bytes)));
    offset += bytes;
    return bytes;
  });
}

}  // namespace tensorbus

#include "memory/copy_engine.hpp"

#include <algorithm>

#include "memory/copy_program.hpp"
#include "memory/device_copy.hpp"
#include "memory/host_copy.hpp"
#include "memory/lane.hpp"
#include "os/file.hpp"
#include "os/threads.hpp"

namespace tensorbus {
namespace {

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

/// Packs a piece's source into host memory, and gives its address.
const std::byte* gather(const Transfer& piece, Lanes& lanes) {
  Backend& backend = *piece.source.backend;
  const std::byte* from = Bases().resolve(piece.source);
  if (backend.is_host() && piece.is_plain()) return from;
  Lane& lane = lanes.to(backend);
  std::byte* buffer = lane.next_buffer().address();
  const Transfer packing = piece.gather_into({&backend, Location::staging});
  if (backend.is_host()) {
    copy_on_host(packing, {.staging = buffer});
    return buffer;
  }
  if (!piece.is_plain()) queue_on_device(packing, {.staging = lane.scratch()}, lane.stream());
  lane.download(buffer, piece.is_plain() ? from : lane.scratch(), piece.source_bytes()).wait();
  return buffer;
}

std::int64_t read_piece(const FileRange& piece, Lanes& lanes) {
  const auto read_into = [&](std::byte* to) {
    os::read_at(piece.descriptor, piece.offset, {to, static_cast<std::size_t>(piece.bytes)});
  };
  if (piece.destination.backend->is_host()) {
    read_into(piece.destination.address);
  } else {
    Lane& lane = lanes.to(*piece.destination.backend);
    Lane::Buffer& buffer = lane.next_buffer();
    read_into(buffer.address());
    lane.upload(piece.destination.address, buffer, piece.bytes);
  }
  return piece.bytes;
}

}  // namespace

void run_transfers(std::span<const Transfer> transfers, const std::optional<Stream>& stream) {
  CopyProgram program;
  for (const Transfer& transfer : transfers) program.copy(transfer);
  program.run({}, {.stream = stream});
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
    const std::int64_t bytes = piece.source_bytes();
    os::write_at(descriptor, offset,
                 std::span(gather(piece, lanes), static_cast<std::size_t>(bytes)));
    offset += bytes;
    return bytes;
  });
}

}  // namespace tensorbus

// Moves bytes between any devices, and to and from files. Each call returns when its copies have
// ended, and stages at most two pieces a thread. The caller has waited for earlier work.
#pragma once

#include <optional>
#include <span>
#include <tensorbus/snapshot.hpp>

#include "memory/transfer.hpp"

namespace tensorbus {

/// A CopyProgram that runs once.
void run_transfers(std::span<const Transfer> transfers, const std::optional<Stream>& stream);

struct FileRange {
  int descriptor = -1;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  Place destination;
};

void read_files(std::span<const FileRange> ranges, const Progress& progress);

/// The transfers' destinations are ignored: their sources are written one after another.
void write_file(int descriptor, std::int64_t offset, std::span<const Transfer> transfers,
                const Progress& progress);

}  // namespace tensorbus

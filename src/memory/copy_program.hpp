// A batch of strided copies, casts, reductions and fills, compiled once and run many times.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <tensorbus/reduce_op.hpp>

#include "memory/transfer.hpp"

namespace tensorbus {

struct RunOptions {
  /// Work within this stream's device is queued on it; within another, on the default stream.
  std::optional<Stream> stream{};
  /// The most host threads to use, or 0 for as many as the bytes are worth.
  int threads = 0;
  /// If the run is one round of a longer job, that job's size. The host writes a large job past the
  /// cache.
  std::int64_t job_bytes = 0;
};

/// Its pieces may lie on any devices, and run in no order. So none may write what another reads or
/// writes, which is the caller's to check, as are the bounds. Each call that adds a piece throws if
/// the piece cannot be done.
class CopyProgram {
 public:
  CopyProgram();
  CopyProgram(CopyProgram&&) noexcept;
  CopyProgram& operator=(CopyProgram&&) noexcept;
  ~CopyProgram();

  /// The regions have one shape. Differing dtypes are converted.
  void copy(const Region& destination, const Region& source);
  void copy(Transfer transfer);
  /// Folds sources of one shape and dtype, first to last, to the bits that vectors.hpp gives. The
  /// result is converted if the destination's dtype differs.
  void reduce(const Region& destination, std::span<const Region> sources, ReduceOp op);
  /// `element` is the bytes of one element, or one byte of a packed dtype.
  void fill(const Region& destination, std::span<const std::byte> element);

  /// Runs every piece, and returns when all have ended. The caller has waited for earlier work that
  /// is not on the stream. A base stays on the device that its locations named, but its address and
  /// its alignment may change. The first run compiles the pieces, and none may be added after it.
  /// Runs from several threads take turns.
  void run(std::span<std::byte* const> bases, const RunOptions& options = {});

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tensorbus

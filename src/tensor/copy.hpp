#pragma once

#include <set>
#include <span>
#include <vector>

#include "tensor/view.hpp"

namespace tensorbus {

/// Throws unless each of its elements can be written.
void check_destination(const View& destination);
void check_cast(DType destination, DType source, bool cast);

/// What a copy follows: the stream, the other devices' default streams, and the events.
void wait_for_earlier_work(std::set<Backend*> devices,
                           std::span<const std::shared_ptr<const Event>> ready,
                           const std::optional<Stream>& stream);

/// Many copies, each checked as it is added, that then run as one.
class CopyBatch {
 public:
  explicit CopyBatch(CopyOptions options) noexcept : options_(std::move(options)) {}

  void add(const View& destination, const View& source);
  /// Waits for the work that came before, copies, and waits for the copies.
  void run();

 private:
  /// Of identities, because two mappings of the same memory overlap at different addresses.
  struct Range {
    Backend* backend;
    std::uint64_t begin;
    std::uint64_t end;
    bool written;
  };

  void note(const View& view, bool written);
  [[nodiscard]] bool overwrites_a_source();
  void run_through_temporary();

  CopyOptions options_;
  std::vector<Transfer> transfers_;
  std::vector<Range> ranges_;
  std::vector<std::shared_ptr<const Event>> ready_;
};

/// Waits until nothing queued so far still writes the tensors: see wait_for_writers.
void wait_until_written(const Tensors& tensors, const std::optional<Stream>& stream);

}  // namespace tensorbus

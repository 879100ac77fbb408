#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <tensorbus/device/team.hpp>

#include "memory/segment.hpp"

namespace tensorbus::group {

/// Keeps the directory in which one rank's kernels look up symmetric memory. They may be running.
class RangeTable : Immovable {
 public:
  class Row : Immovable {
   public:
    explicit Row(std::shared_ptr<RangeTable> table);
    ~Row() { erase(); }

    /// The copies are by rank of the whole group.
    void fill(std::uint32_t tag, const std::byte* own, std::int64_t bytes,
              std::span<std::byte* const> copies) const;
    void erase() noexcept;

   private:
    std::shared_ptr<RangeTable> table_;
    std::uint32_t index_;
  };

  explicit RangeTable(Backend& backend);

  [[nodiscard]] gpu::detail::Directory* directory() const noexcept {
    return reinterpret_cast<gpu::detail::Directory*>(memory_->address());
  }
  /// Copies to the device, beside whatever runs there, and returns when that has ended.
  void write(void* to, const void* from, std::size_t bytes) const;
  /// Sets Directory::failed from a word of pinned memory. The copy may share a hardware queue with
  /// a stream that is yet to be released.
  void announce_failure(const std::uint32_t& set) const noexcept;

 private:
  [[nodiscard]] std::uint32_t take_index();

  Backend& backend_;
  Stream stream_;
  std::shared_ptr<Segment> memory_;
  std::mutex mutex_;
  std::uint32_t count_ = 0;
  /// The lowest is taken first, because kernels search from the start.
  std::set<std::uint32_t> unused_;
};

}  // namespace tensorbus::group

#pragma once

#include <cstdint>

#include "group/team.hpp"

namespace tensorbus::group {

/// A contiguous tensor, as a run of elements. It lasts as long as that tensor.
struct Buffer {
  const View* view = nullptr;
  /// What the caller calls it.
  const char* role = nullptr;
  std::byte* data = nullptr;
  DType dtype;
  std::int64_t count = 0;
  std::int64_t bytes = 0;

  [[nodiscard]] static Buffer to_read(const Tensor& tensor, const char* role = "source");
  [[nodiscard]] static Buffer to_write(const Tensor& tensor, const char* role = "destination");

  [[nodiscard]] Backend& backend() const noexcept { return *view->storage->backend; }
  /// Makes the host, or a stream of its device, wait for the work that was filling it.
  void order_before(void* stream) const {
    if (view->storage->ready) view->storage->order_before(stream);
  }

  /// Throws if that many elements end within a byte.
  [[nodiscard]] std::int64_t bytes_of(std::int64_t elements) const;
  /// The elements in each of that many blocks. Throws if they do not divide evenly.
  [[nodiscard]] std::int64_t block_for(int ranks) const;
  /// Throws unless it has that many elements, of the other's dtype and on its device.
  void expect(std::int64_t elements, const Buffer& other) const;
  /// Throws if the two overlap, unless the other starts that many bytes into this one.
  void check_apart(const Buffer& other, std::optional<std::int64_t> in_place_at) const;
};

/// The region that holds a view, of which the team's rank has a copy. Throws if there is none.
[[nodiscard]] Found find_symmetric(Team& team, const View& view, int rank, const char* role);

/// The same view of that rank's copy.
[[nodiscard]] Tensor peer_view(Team& team, const View& view, int rank, const char* role);

}  // namespace tensorbus::group
